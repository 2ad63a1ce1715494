"""Running the host code of the lowered GPU form: it works out sizes and addresses, and makes the launches."""

from __future__ import annotations

import ctypes
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from tirc.analysis.layout import element_count, position
from tirc.backend.cuda.arrays import Block
from tirc.backend.cuda.driver import Gpu
from tirc.backend.cuda.program import Entry, Program, passed_as
from tirc.backend.integers import OPERATORS
from tirc.backend.numbers import address_of, nearest, numpy_dtype
from tirc.backend.sizes import Equation, Sizes, layout_equations, row_major
from tirc.errors import TircError
from tirc.ir import (
    INT32,
    AccessPtr,
    AddressOf,
    Alloc,
    Assert,
    Binary,
    Body,
    Buffer,
    Call,
    Cast,
    Const,
    Data,
    DType,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Let,
    Load,
    Not,
    PrimFunc,
    Select,
    Stmt,
    Var,
    View,
    While,
)
from tirc.ir.build import integer
from tirc.ir.expr import COMPARISONS
from tirc.ir.rewrite import deep
from tirc.ir.walk import statements
from tirc.passes.gpu.device import check_extent
from tirc.passes.gpu.form import GRID_AXES, is_kernel
from tirc.passes.gpu.outline import Host

#: The value of each variable, and the address of each buffer's first element.
Values: TypeAlias = dict[Var | Buffer, int | float]
#: More launches than this are not kept for the next call.
_MAX_KEPT: Final = 10_000


class Launch(NamedTuple):
    """`params` holds a slot for each parameter, and then the address of each slot."""

    function: object
    grid: list[int]
    entry: Entry
    params: ctypes.Array[ctypes.c_uint64]

    def start(self, gpu: Gpu) -> None:
        addresses = ctypes.addressof(self.params) + ctypes.sizeof(self.params) // 2
        gpu.launch(self.function, self.grid, self.entry.block, self.entry.shared_bytes, addresses)


class Runner:
    """A program on one GPU. It keeps its temporaries between runs, and serves one run at a time."""

    def __init__(self, program: Program, gpu: Gpu) -> None:
        self._program, self._gpu = program, gpu
        with gpu.active():
            self._functions = gpu.load(
                self, program.ptx, {it.name: it.shared_bytes for it in program.entries.values()}
            )
        takes_status = any(entry.may_fail for entry in program.entries.values())
        self._status = Block(gpu, INT32.bytes) if takes_status else None
        self._blocks: dict[Buffer, Block] = {}
        self._deferred = {var for func in program.module.functions for var in _deferred(func)}
        #: The last run, if one with the same values would make the same launches.
        self._last: tuple[str, list[Launch]] | None = None
        self._made: list[Launch] | None = None

    def start(self, values: Values) -> None:
        """Makes the launches of the entry function. They may still be running when it returns."""
        key = repr(list(values.values()))
        if self._last is not None and self._last[0] == key:
            for launch in self._last[1]:
                launch.start(self._gpu)
            return
        self._last, self._made = None, []
        with deep:
            self._body(self._program.func.body, dict(values))
        self._last = None if self._made is None else (key, self._made)

    def clear(self) -> None:
        """To be called before a run: forgets a check that failed."""
        if self._status is not None:
            zero = np.zeros(1, np.int32)
            self._gpu.upload(self._status.address, address_of(zero), zero.nbytes)

    def finish(self) -> None:
        """Waits for the launches, and raises the error of a check that failed in them."""
        self._gpu.wait()
        if self._status is not None and (status := int(self._fetch(self._status.address, INT32))):
            failure = self._program.failures[status - 1]
            raise TircError(failure.message, failure.span, notes=failure.notes, hint=failure.hint)

    def _fetch(self, address: int, dtype: DType) -> int | float:
        value = np.zeros(1, numpy_dtype(dtype))
        self._gpu.download(address_of(value), address, value.nbytes)
        return float(value[0]) if dtype.is_float else int(value[0])

    # Statements

    def _body(self, body: Body, values: Values) -> str | None:
        """Gives the kind of jump that ends it, if one does."""
        for stmt in body:
            if jump := self._statement(stmt, values):
                return jump
        return None

    def _statement(self, stmt: Stmt, values: Values) -> str | None:
        match stmt:
            case For() if is_kernel(stmt):
                if stmt in self._program.entries:
                    self._launch(stmt, self._program.entries[stmt], values)
            case For(var, start, stop, body):
                for at in range(self._index(start, values), self._index(stop, values), stmt.step):
                    values[var] = at
                    if (jump := self._body(body, values)) in ("break", "return"):
                        return jump if jump == "return" else None
            case While(condition, body):
                while self._value(condition, values):
                    if (jump := self._body(body, values)) in ("break", "return"):
                        return jump if jump == "return" else None
            case If(condition, then, otherwise):
                return self._body(then if self._value(condition, values) else otherwise, values)
            case Jump(kind):
                return kind
            case Let(var, value) if var not in self._deferred:
                values[var] = self._value(value, values, exact=value.exact)
            case Alloc(buffer):
                values[buffer] = self._allocate(buffer, values) + self._offset(buffer, values)
            case View(buffer, data):
                values[buffer] = self._index(data, values) + self._offset(buffer, values)
            case Assert(condition, message) if not self._value(condition, values):
                self.finish()  # an earlier failure comes first
                raise TircError(f"assertion failed: {message}" if message else "assertion failed", stmt.span)
            case Evaluate(Call() as call):
                callee = self._program.module.entry(call.name)
                self._body(callee.body, self._arguments(callee, call, values))
        return None

    def _allocate(self, buffer: Buffer, values: Values) -> int:
        is_empty = any(self._index(it, values) <= 0 for it in buffer.shape)
        size = 0 if is_empty else self._index(element_count(buffer), values) * buffer.dtype.bytes
        size += max(self._offset(buffer, values), 0)
        if buffer not in self._blocks or self._blocks[buffer].size < size:
            if self._blocks.pop(buffer, None):
                self._made = None  # launches that were made have the old address
            try:
                self._blocks[buffer] = Block(self._gpu, size)
            except TircError as error:
                raise TircError(f"{error.diagnostic.message} for {buffer.name}", buffer.span) from None
        return self._blocks[buffer].address

    def _launch(self, kernel: Stmt, entry: Entry, values: Values) -> None:
        grid = [self._index(it, values) for it in entry.grid]
        if min(grid) <= 0:
            return
        for axis, extent in zip(GRID_AXES[::-1], grid, strict=True):
            check_extent(axis, extent, kernel.span)
        slots = [_bits(values[it], passed_as(it)) for it in entry.params]
        slots += [self._status.address] if entry.may_fail and self._status else []
        params = (ctypes.c_uint64 * (2 * len(slots)))(*slots)
        params[len(slots) :] = [ctypes.addressof(params) + 8 * at for at in range(len(slots))]
        launch = Launch(self._functions[entry.name], grid, entry, params)
        launch.start(self._gpu)
        if self._made is not None:
            self._made.append(launch)
            self._made = self._made if len(self._made) <= _MAX_KEPT else None

    def _arguments(self, callee: PrimFunc, call: Call, values: Values) -> Values:
        given = dict(zip(callee.params, call.args, strict=True))
        whole = {it: arg.buffer for it, arg in given.items() if isinstance(arg, Data) and arg.whole}
        sizes = Sizes({it: self._value(arg, values) for it, arg in given.items() if isinstance(it, Var)})
        equations: list[Equation] = []
        for param in callee.buffers:
            if (buffer := whole.get(param)) is not None:
                shape = [self._index(it, values) for it in buffer.shape]
                strides = [self._index(it, values) for it in buffer.strides] or row_major(shape)
                if not param.strides and any(
                    n > 1 and a != b for n, a, b in zip(shape, strides, row_major(shape), strict=True)
                ):
                    raise TircError(f"the arguments do not fit the parameters of {callee.name}", call.span)
                equations += layout_equations(
                    param, shape, strides, self._offset(buffer, values) // buffer.dtype.bytes
                )
        sizes.solve(equations)
        own: Values = dict(sizes.finish(callee).items())
        for param in callee.buffers:
            is_whole = param in whole
            own[param] = (
                values[whole[param]]
                if is_whole
                else self._index(given[param], values) + self._offset(param, own)
            )
        return own

    # Expressions

    def _offset(self, buffer: Buffer, values: Values) -> int:
        """In bytes."""
        return 0 if buffer.offset is None else self._index(buffer.offset, values) * buffer.dtype.bytes

    def _index(self, expr: Expr, values: Values) -> int:
        return int(self._value(expr, values, exact=expr.exact))

    def _value(self, expr: Expr, values: Values, *, exact: bool = False) -> int | float:
        """With `exact` it is an index, which does not wrap."""
        result = self._unwrapped(expr, values, exact)
        return expr.dtype.wrap(int(result)) if expr.dtype.is_int and not exact else result

    def _unwrapped(self, expr: Expr, values: Values, exact: bool) -> int | float:
        match expr:
            case Const(value):
                return value
            case Var():
                return values[expr]
            case Not(value):
                return not self._value(value, values)
            case Cast(value):
                number = self._value(value, values, exact=exact and expr.dtype.is_index)
                return number != 0 if expr.dtype.is_bool else number
            case Select(condition, then, otherwise):
                return self._value(then if self._value(condition, values) else otherwise, values, exact=exact)
            case Binary("and" | "or" as op, a, b):
                first = self._value(a, values)
                return self._value(b, values) if bool(first) == (op == "and") else first
            case Binary(op, a, b):
                exact = expr.exact if op in COMPARISONS else exact
                left, right = self._value(a, values, exact=exact), self._value(b, values, exact=exact)
                try:
                    return OPERATORS[op](int(left), int(right))
                except ZeroDivisionError:
                    raise TircError("division by zero", expr.span) from None
            case Call(args=(address,)):  # between a pointer and a number
                return self._value(address, values)
            case Load() | AddressOf():
                return self._element(expr, values)
        assert isinstance(expr, Data | AccessPtr), expr
        data = values[expr.buffer] - self._offset(expr.buffer, values)
        return (
            data + self._index(expr.offset, values) * expr.element.bytes
            if isinstance(expr, AccessPtr)
            else data
        )

    def _element(self, expr: Load | AddressOf, values: Values) -> int | float:
        buffer, indices = expr.buffer, expr.indices if isinstance(expr, Load) else expr.args
        if isinstance(expr, Load) and expr.mask is not None and not self._value(expr.mask, values):
            return 0
        at = position(buffer, tuple(integer(self._index(it, values)) for it in indices))
        address = int(values[buffer]) + self._index(at, values) * buffer.dtype.bytes
        if isinstance(expr, AddressOf):
            return address
        self._made = None
        self.finish()
        return self._fetch(address, buffer.dtype)


def _deferred(func: PrimFunc) -> list[Var]:
    host, lets = Host(func), [it for it in statements(func.body) if isinstance(it, Let)]
    for let in lets:
        host.declare(let)
    return [it.var for it in lets if host.is_deferred(it.var)]


def _bits(value: int | float, dtype: DType) -> int:
    """A parameter as the low bytes of a slot."""
    if not dtype.is_float:
        return int(value) % 2**64
    with np.errstate(all="ignore"):
        return int.from_bytes(nearest(value, dtype).tobytes(), "little")
