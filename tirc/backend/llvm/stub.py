"""The way in from Python: a CPython built-in function, in emitted code.

`CALL` reads the arrays' headers itself and accepts the common case: plain, aligned NumPy arrays
in row-major order, and numbers of Python or NumPy. It hands any other call to a Python function, which
words the refusal or finds the arguments acceptable after all and calls `RUN`. So it never accepts more than
`bind_arguments` does.

Arguments travel in a frame of 8-byte slots: the result, and then what `calls.signature` lists.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from functools import reduce
from itertools import chain
from math import prod
from operator import or_
from typing import Final

from tirc.analysis.effects import written_params
from tirc.backend.llvm.emit import (
    F32,
    F64,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Operand,
    Symbol,
    Type,
    Value,
    const,
    const_array,
)
from tirc.backend.llvm.expressions import Expressions
from tirc.backend.llvm.layouts import Layout, bind_sizes
from tirc.backend.llvm.loader import (
    CALL,
    DTYPE,
    FALLBACK,
    FINISH,
    FLOATS,
    FUNCTION,
    INTEGERS,
    OBJECT,
    OBJECTS,
    RUN,
)
from tirc.backend.llvm.operators import to_memory
from tirc.backend.llvm.program import Program
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.work import exceeds
from tirc.ir import BOOL, FLOAT32, FLOAT64, HANDLE, INT64, Buffer, Var
from tirc.ir import VOID as NOTHING
from tirc.ir.build import int_value
from tirc.ir.rewrite import deep

#: With less work than this, letting go of the interpreter's lock costs more than it gives.
_WORTH_UNLOCKING: Final = 20_000
_PLAIN: Final = "noinline optnone"  # compiled in a fraction of the time, and fast enough

_HEADER: Final = object.__basicsize__
_TYPE: Final = _HEADER - ctypes.sizeof(ctypes.c_void_p)
# The fields of PyArrayObject, and its flags, as NumPy's C interface fixes them.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 56, 8)
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
# Those of PyArray_Descr. The kind is a letter, such as "f".
_SCALAR_TYPE, _KIND, _BYTE_ORDER = _HEADER, _HEADER + 8, _HEADER + 10
# Py_buffer starts with its address, its owner and its length.
_VIEW_WORDS, _VIEW_LENGTH = 10, 16
#: Every float type holds the integers up to this one exactly.
_EXACT_AS_FLOAT: Final = 1 << 24

_FUNCTIONS: Final = (
    "PyBuffer_Release",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyLong_AsLongLongAndOverflow",
    "PyObject_CallFunction",
    "PyObject_GetBuffer",
    "PyObject_Vectorcall",
    "Py_IncRef",
)
_FIXED_IMPORTS: Final = (*(FUNCTION + it for it in _FUNCTIONS), *(OBJECT + it for it in OBJECTS))


def _imported(fn: Function, symbol: str) -> Value:
    """The address that the loader gives a symbol. A function's declaration serves for data too."""
    return Value(PTR, fn.module.declare(symbol, VOID, []).text)


def _object(fn: Function, name: str) -> Value:
    return _imported(fn, OBJECT + name)


def _python(fn: Function, name: str, result: Type, *args: Value, fixed: int | None = None) -> Value:
    """Calls a function of Python's C interface. A variadic one has `fixed` parameters before the dots."""
    types = [arg.type for arg in args[:fixed]]
    return fn.call(fn.module.declare(FUNCTION + name, result, types, variadic=fixed is not None), *args)


def _field(thing: Value, offset: int, type: Type) -> Value:
    return thing.fn.load(type, thing.fn.emit(PTR, f"getelementptr i8, {thing}, i64 {offset}"))


def _is_one_of(thing: Value, names: Iterable[str]) -> Value:
    return reduce(or_, [thing.eq(_object(thing.fn, name)) for name in names])


def _is_like(array: Value, dtype: Value, rank: Operand, flags: Operand) -> Value:
    has_flags = (_field(array, _FLAGS, I32) & flags).eq(flags)
    own = _field(array, _DTYPE, PTR)  # that of an unpickled array is equal to `dtype`, but another object
    is_native = _field(own, _BYTE_ORDER, I8).ne(ord(">"))
    wanted = array.fn.load(PTR, array.fn.gep(I8, dtype, _SCALAR_TYPE))
    has_type = _field(own, _SCALAR_TYPE, PTR).eq(wanted) & is_native
    return has_type & _field(array, _RANK, I32).eq(rank) & has_flags


def _matches(fn: Function) -> None:
    """Whether an object is an array with some type, rank, flags and extents."""
    array, dtype, rank, flags, extents = fn.params
    with (
        fn.if_(_field(array, _TYPE, PTR).eq(_object(fn, "ndarray"))),
        fn.if_(_is_like(array, dtype, rank, flags)),
    ):
        own = _field(array, _SHAPE, PTR)
        with (
            fn.loop(0, rank.cast("sext", I64)) as axis,
            fn.if_(fn.load(I64, fn.gep(I64, own, axis)).ne(fn.load(I64, fn.gep(I64, extents, axis)))),
        ):
            fn.ret(0)
        fn.ret(1)
    fn.ret(0)


class _Checker(Expressions):
    """`i64 (args, frame)`: fills the frame, whose first slot then says whether the work is large."""

    def check(self, program: Program) -> None:
        fn, func = self.fn, program.func
        args, frame = fn.params
        written = {*written_params(self.unit.source, func)} | {
            it for it in func.params if isinstance(it, Var) and it.dtype is HANDLE
        }
        passed: list[Value] = []
        scalars: dict[Var, Value] = {}
        layouts: dict[Buffer, Layout] = {}
        ranges: dict[Buffer | Var, tuple[Value, Value]] = {}
        for position, param in enumerate(func.params):
            arg = fn.load(PTR, fn.gep(PTR, args, position))
            if isinstance(param, Buffer):
                if (fixed := self._fixed_array(param, arg, param in written)) is None:
                    layouts[param], fixed = self._array(param, arg, param in written)
                ranges[param] = fixed
                passed.append(fixed[0])
            elif param.dtype is HANDLE:
                address, *reach = self._handle(arg)
                scalars[param], ranges[param] = address.cast("inttoptr", PTR), (reach[0], reach[1])
                passed.append(address)
            else:
                scalars[param] = self._scalar(param, arg)
                passed.append(to_memory(scalars[param]))
        self._require_apart(
            [ranges[it] for it in sorted(ranges, key=lambda it: it not in written)], len(written)
        )
        binding = bind_sizes(self, func, scalars, layouts)
        self._require(~binding.refused)
        for var, value in (*scalars.items(), *zip(func.sizes, binding.sizes, strict=True)):
            self.bind(var, value)
        large = exceeds(self, func.body, _WORTH_UNLOCKING).cast("zext", I64)
        for slot, value in enumerate((large, *passed, *binding.sizes)):
            fn.store(value, fn.gep(I64, frame, slot))
        self.finish()

    def _require(self, condition: Value) -> None:
        self.leave_if(~condition, 1)

    def _require_apart(self, ranges: list[tuple[Value, Value]], written: int) -> None:
        """The first `written` of them overlap no other. It is a loop, since a model has hundreds."""
        fn, table = self.fn, self.fn.alloca(I64, 2 * len(ranges))
        for slot, address in enumerate(chain.from_iterable(ranges)):
            fn.store(address, fn.gep(I64, table, slot))
        with fn.loop(0, written) as one, fn.loop(one + 1, len(ranges)) as other:
            (start, end), (other_start, other_end) = (
                [fn.load(I64, fn.gep(I64, table, at * 2 + side)) for side in (0, 1)] for at in (one, other)
            )
            self._require((end <= other_start) | (other_end <= start))

    def _fixed_array(self, buffer: Buffer, array: Value, written: bool) -> tuple[Value, Value] | None:
        """As `_array`, in a fraction of the code, if the whole layout is constant."""
        shape = [it for extent in buffer.shape if (it := int_value(extent)) is not None and it > 0]
        size = prod(shape) * buffer.dtype.bytes
        if len(shape) < len(buffer.layout) or size > INT64.limits[1]:
            return None
        fn, shape = self.fn, shape + [buffer.dtype.lanes] * (buffer.dtype.lanes > 1)
        matches = fn.module.helper("tirc.matches", I32, [PTR, PTR, I32, I32, PTR], _matches, _PLAIN)
        dtype, flags = (
            _imported(fn, DTYPE + buffer.dtype.name),
            _ALIGNED | _C_CONTIGUOUS | _WRITEABLE * written,
        )
        extents = fn.module.constant(const_array(I64, shape))
        self._require(fn.call(matches, array, dtype, len(shape), flags, extents).ne(0))
        first = _field(array, _DATA, I64)
        return first, first + size

    def _array(self, buffer: Buffer, array: Value, written: bool) -> tuple[Layout, tuple[Value, Value]]:
        """Its layout, and the addresses of its first byte and its end."""
        self._require(_field(array, _TYPE, PTR).eq(_object(self.fn, "ndarray")))
        strided = bool(buffer.strides) and buffer.dtype.lanes == 1
        flags = _ALIGNED | _C_CONTIGUOUS * (not strided) | _WRITEABLE * written
        rank = len(buffer.shape) + (buffer.dtype.lanes > 1)
        self._require(_is_like(array, _imported(self.fn, DTYPE + buffer.dtype.name), rank, flags))
        extents = _field(array, _SHAPE, PTR)
        shape = [_field(extents, 8 * axis, I64) for axis in range(len(buffer.shape))]
        if buffer.dtype.lanes > 1:
            self._require(_field(extents, 8 * len(shape), I64).eq(buffer.dtype.lanes))
        size, strides = self.fn.const(I64, buffer.dtype.bytes), list[Value]()
        for axis, extent in reversed(list(enumerate(shape))):
            if buffer.strides:  # NumPy's stride is otherwise arbitrary, and the program may read it
                self._require(extent > 1)
            stride = _field(_field(array, _STRIDES, PTR), 8 * axis, I64) if strided else size
            if strided:  # each axis steps over all of the later ones, so no element repeats
                strides.insert(0, stride / buffer.dtype.bytes)
                self._require((stride >= size) & (strides[0] * buffer.dtype.bytes).eq(stride))
            size += stride * (extent - 1)
        first = _field(array, _DATA, I64)
        return Layout(shape, strides, size.like(0)), (first, first + size)

    def _scalar(self, var: Var, number: Value) -> Value:
        fn, dtype = self.fn, var.dtype
        if dtype.is_bool:
            self._require(_is_one_of(number, ("True", "False", "numpy.True", "numpy.False")))
            return _is_one_of(number, ("True", "numpy.True"))
        if not dtype.is_float:
            return self._integer(number, *dtype.limits)
        (value,) = fn.if_else(
            _is_one_of(_field(number, _TYPE, PTR), FLOATS),
            lambda: [_python(fn, "PyFloat_AsDouble", F64, number)],
            lambda: [self._integer(number, -_EXACT_AS_FLOAT, _EXACT_AS_FLOAT).cast("sitofp", F64)],
        )
        return value.cast("fptrunc", F32 if dtype is FLOAT32 else F64)

    def _integer(self, number: Value, low: int, high: int) -> Value:
        fn, overflow = self.fn, self.fn.alloca(I32)
        self._require(_is_one_of(_field(number, _TYPE, PTR), INTEGERS))
        value = _python(fn, "PyLong_AsLongLongAndOverflow", I64, number, overflow)
        self._require(fn.load(I32, overflow).eq(0) & (value >= low) & (value <= min(high, INT64.limits[1])))
        return value

    def _handle(self, thing: Value) -> list[Value]:
        """The address that it stands for; and the first byte and the end of an array, or zeros."""
        fn, zero = self.fn, self.fn.const(I64, 0)

        def array() -> list[Value]:
            flags, kind = _C_CONTIGUOUS | _WRITEABLE, _field(_field(thing, _DTYPE, PTR), _KIND, I8)
            is_numeric = reduce(or_, [kind.eq(ord(letter)) for letter in "biuf"])
            self._require((_field(thing, _FLAGS, I32) & flags).eq(flags) & is_numeric)
            view = fn.alloca(I64, _VIEW_WORDS)
            self._require(_python(fn, "PyObject_GetBuffer", I32, thing, view, const(I32, 0)).eq(0))
            first, size = _field(thing, _DATA, I64), _field(view, _VIEW_LENGTH, I64)
            _python(fn, "PyBuffer_Release", VOID, view)
            return [first, first, first + size]

        def address() -> list[Value]:
            is_none = thing.eq(_object(fn, "None"))
            (value,) = fn.if_else(is_none, lambda: [zero], lambda: [self._integer(thing, *HANDLE.limits)])
            return [value, zero, zero]

        return fn.if_else(_field(thing, _TYPE, PTR).eq(_object(fn, "ndarray")), array, address)


def _is_common(param: Buffer | Var) -> bool:
    dtype = param.dtype
    is_integer = dtype.is_int and dtype.lanes == 1
    return isinstance(param, Buffer) or is_integer or dtype in (BOOL, FLOAT32, FLOAT64, HANDLE)


def _define_run(program: Program) -> Symbol:
    fn = program.unit.module.define(RUN, I32, [PTR], attributes=_PLAIN)
    (frame,), types = fn.params, program.symbol.param_types
    places = [] if program.func.returns is NOTHING else [frame]
    args = [fn.load(types[at], fn.gep(I64, frame, at + 1)) for at in range(len(types) - len(places))]
    fn.store(const(I64, 0), frame)
    fn.ret(fn.call(program.symbol, *args, *places))
    return fn.symbol


@deep
def define_stub(program: Program) -> list[str]:
    """Gives the symbols that the loader must provide."""
    module, func, null = program.unit.module, program.func, const(PTR, 0)
    run = _define_run(program)
    fallback, finish = (module.variable(name, null, "dso_local") for name in (FALLBACK, FINISH))
    fn = module.define(CALL, PTR, [PTR, PTR, I64], attributes=_PLAIN)
    _, args, count = fn.params

    def run_unlocked() -> list[Value]:
        state = _python(fn, "PyEval_SaveThread", PTR)
        status = fn.call(run, frame)
        _python(fn, "PyEval_RestoreThread", VOID, state)
        return [status]

    if all(map(_is_common, func.params)) and func.returns.lanes == 1:
        check = module.define("tirc.check", I64, [PTR, PTR], "internal", _PLAIN)
        _Checker(program.unit, check, const(I32, 0), Storages(func, (None,) * len(func.buffers))).check(
            program
        )
        frame = fn.alloca(I64, 1 + len(program.symbol.param_types))
        with fn.if_(count.eq(len(func.params))), fn.if_(fn.call(check.symbol, args, frame).eq(0)):
            (status,) = fn.if_else(fn.load(I64, frame).ne(0), run_unlocked, lambda: [fn.call(run, frame)])
            if func.returns is NOTHING:
                with fn.if_(status.eq(0)):
                    _python(fn, "Py_IncRef", VOID, _object(fn, "None"))
                    fn.ret(_object(fn, "None"))
            outcome = module.string("iK"), status, fn.load(I64, frame)
            fn.ret(_python(fn, "PyObject_CallFunction", PTR, fn.load(PTR, finish), *outcome, fixed=2))
    fn.ret(_python(fn, "PyObject_Vectorcall", PTR, fn.load(PTR, fallback), args, count, null))
    types = {DTYPE + buffer.dtype.name: None for buffer in func.buffers}
    return [it for it in (*types, *_FIXED_IMPORTS) if it in module]
