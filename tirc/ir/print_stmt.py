"""Statements as canonical lines, in the shortest forms that TVM 0.27 prints and also reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Final, NamedTuple

from tirc.errors import Span
from tirc.ir.build import int_value
from tirc.ir.dtype import FLOAT32, INT32, DType
from tirc.ir.expr import AddressOf, Binary, Buffer, BufferUse, Call, Const, Data, Expr, Load, Ramp, Var
from tirc.ir.print_expr import ExprPrinter, constant, quote
from tirc.ir.print_names import Names
from tirc.ir.stmt import (
    Alloc,
    Assert,
    Attr,
    Axis,
    Block,
    Body,
    Evaluate,
    For,
    If,
    Init,
    Jump,
    Let,
    LoopKind,
    Match,
    Region,
    Stmt,
    Store,
    View,
    While,
)
from tirc.ir.walk import statements, subexprs, variables

_ZERO: Final = Const(0, INT32)
_ONE: Final = Const(1, INT32)


class Line(NamedTuple):
    """`span` is where the line was written, if it is known."""

    depth: int
    text: str
    span: Span | None = None


def has_type_name(dtype: DType) -> bool:
    """Whether TVM has `T.<dtype>`."""
    return dtype.lanes == 1 or (dtype.lanes in (4, 8, 16, 32, 64) and dtype.kind in ("int", "uint", "float"))


def is_implicit_offset(buffer: Buffer) -> bool:
    """Whether the offset is such a variable as `offset_factor=` alone declares."""
    dtype = buffer.shape[0].dtype if buffer.shape else INT32
    return bool(buffer.offset_factor) and isinstance(buffer.offset, Var) and buffer.offset.dtype is dtype


class StmtPrinter(ExprPrinter):
    """Prints `whole`, a function's body or a lone statement, or parts of it."""

    def __init__(self, whole: Body, names: Names, owner: str = "") -> None:
        super().__init__(names, owner, whole)
        self.whole = whole
        self.params: tuple[Buffer, ...] = ()
        self.lines: list[Line] = []
        #: Where in `lines` each statement of `whole` begins.
        self.starts: list[int] = []
        self.depth = 0
        self._loops: dict[Expr, For] = {}

    @property
    def has_looked_around(self) -> bool:
        """Whether the text of some nest has depended on what other nests hold."""
        return self.names.have_clashed or not vars(self).keys().isdisjoint(("_scalar_stores", "_layouts"))

    def line(self, text: str, span: Span | None = None) -> None:
        self.lines.append(Line(self.depth, text, span))

    def body(self, body: Body, *, heads_block: bool = False) -> None:
        """With `heads_block`, the allocations that `body` begins with are a block's own."""
        for place, stmt in enumerate(body):
            if body is self.whole:
                self.starts.append(len(self.lines))
            heads_block = heads_block and isinstance(stmt, Alloc | Match)
            if isinstance(stmt, Alloc):
                heads_block = self._alloc(stmt, heads_block)
            elif isinstance(stmt, Attr):
                self._attr(stmt, is_last=place == len(body) - 1)
            elif isinstance(stmt, Store):
                self._store(stmt, body[place - 1] if place else None)
            else:
                self._stmt(stmt)

    def suite(self, body: Body, header: Callable[[], None] | None = None) -> None:
        self.depth += 1
        with self.names.nested():
            if header is not None:
                header()
            self.body(body, heads_block=header is not None)
        if all(isinstance(stmt, Init) for stmt in body):
            self.line("T.evaluate(0)")
        self.depth -= 1

    def _stmt(self, stmt: Stmt) -> None:
        span = stmt.span
        match stmt:
            case For():
                self._for(stmt)
            case Block():
                self.line(f"with T.sblock({quote(stmt.name)}):", span)
                self.suite(stmt.body, lambda: self._header(stmt))
            case Init(body):
                self.line("with T.init():", span)
                self.suite(body)
            case If():
                self._if(stmt)
            case While(condition, body):
                self.line(f"while {self.expr(condition)}:", span)
                self.suite(body)
            case Let(var, value):
                stated = f"[T.{var.dtype}]" if has_type_name(var.dtype) and var.dtype.kind != "handle" else ""
                text = self.expr(value)
                self.line(f"{self.names.declare(var)}: T.let{stated} = {text}", span)
            case View():
                self._view(stmt)
            case Match():
                self._match(stmt)
            case Evaluate(value):
                is_call = isinstance(value, Call) and value.name != "bitwise_not"
                self.line(self.expr(value) if is_call else f"T.evaluate({self.expr(value)})", span)
            case Assert(condition, message, kind):
                self.line(f"assert {self.expr(condition)}, ({quote(kind)}, [{quote(message)}])", span)
            case Jump("return", result):
                self.line(f"return {self.expr(_ZERO if result is None else result)}", span)
            case Jump(kind):
                self.line(f"T.{kind}_loop()", span)
            case _:
                raise TypeError(type(stmt))

    # Control

    def _if(self, stmt: If) -> None:
        keyword = "if"
        while True:
            self.line(f"{keyword} {self.expr(stmt.condition)}:", stmt.span)
            self.suite(stmt.then)
            if len(stmt.otherwise) != 1 or not isinstance(stmt.otherwise[0], If):
                break
            keyword, stmt = "elif", stmt.otherwise[0]
        if stmt.otherwise:
            self.line("else:")
            self.suite(stmt.otherwise)

    def _for(self, loop: For) -> None:
        nest, counters = [loop], {loop.var}
        while _is_plain(nest[-1]) and len(nest[-1].body) == 1:
            inner = nest[-1].body[0]
            if (
                not isinstance(inner, For)
                or not _is_plain(inner)
                or not counters.isdisjoint(variables(inner.stop))
            ):
                break
            nest.append(inner)
            counters.add(inner.var)
        iterable = f"T.grid({self.exprs(each.stop for each in nest)})" if nest[1:] else self._range(loop)
        self._loops.update((each.var, each) for each in nest)
        with self.names.nested():
            self.line(
                f"for {', '.join([self.names.declare(each.var) for each in nest])} in {iterable}:", loop.span
            )
            self.suite(nest[-1].body)

    def _range(self, loop: For) -> str:
        is_short = int_value(loop.start) == 0 and loop.step == 1
        args = [self.exprs((loop.stop,) if is_short else (loop.start, loop.stop))]
        step = (
            constant(Const(loop.step, loop.var.dtype))
            if loop.var.dtype.is_index and abs(loop.step) < 2**31
            else str(loop.step)
        )
        if loop.kind is LoopKind.SERIAL and not loop.attrs:
            return f"range({args[0]})" if loop.step == 1 else f"range({args[0]}, {step})"
        if loop.thread is not None:
            args.append(f"thread={quote(loop.thread)}")
        if loop.attrs:
            args.append(f"annotations={self.attrs(loop.attrs)}")
        if loop.step != 1:
            args.append(f"step={step}")
        return f"T.{loop.kind.value}({', '.join(args)})"

    def _attr(self, attr: Attr, *, is_last: bool) -> None:
        key, value = quote(attr.key), self.expr(attr.value)
        text = (
            f"T.attr({{{key}: {value}}})"
            if attr.target == _ZERO
            else f"T.attr({self.expr(attr.target)}, {key}, {value})"
        )
        if is_last and attr.body:
            self.line(text, attr.span)
            self.body(attr.body)
        else:
            self.line(f"with {text}:", attr.span)
            self.suite(attr.body)

    # Blocks

    def _header(self, block: Block) -> None:
        runs: list[list[Axis]] = []
        for axis in block.axes:
            if (
                runs
                and self._is_remap(axis)
                and self._is_remap(runs[-1][0])
                and all(axis.value is not other.value for other in runs[-1])
            ):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        for run in runs:
            first = run[0]
            if run[1:]:
                kinds = "".join([axis.kind[0].upper() for axis in run])
                text = f'remap("{kinds}", [{self.exprs(axis.value for axis in run)}])'
            elif int_value(first.start) == 0:
                text = f"{first.kind}({self.exprs((first.stop, first.value))})"
            else:
                text = f"{first.kind}(({self.exprs((first.start, first.stop))}), {self.expr(first.value)})"
            self.line(
                f"{', '.join([self.names.declare(axis.var) for axis in run])} = T.axis.{text}", first.var.span
            )
        if block.where is not None:
            self.line(f"T.where({self.expr(block.where)})")
        for form, regions in (("reads", block.reads), ("writes", block.writes)):
            if regions is not None:
                self.line(f"T.{form}({', '.join([self._region(region) for region in regions])})")
        if block.attrs:
            self.line(f"T.sblock_attr({self.attrs(block.attrs)})")

    def _is_remap(self, axis: Axis) -> bool:
        loop = self._loops.get(axis.value)
        if loop is None or axis.kind not in ("spatial", "reduce"):
            return False
        return (loop.start, loop.stop, loop.step) == (axis.start, axis.stop, 1)

    def _region(self, region: Region) -> str:
        ranges = [
            self.expr(start) + ("" if stop is None else f":{self.expr(stop)}")
            for start, stop in region.ranges
        ]
        return f"{self.names[region.buffer]}[{', '.join(ranges) or '()'}]"

    # Buffers

    def layout(
        self,
        buffer: Buffer,
        *,
        data: str = "",
        scope: str = "global",
        typed: bool = False,
        size: Callable[[Expr], str] | None = None,
    ) -> str:
        """The arguments that declare `buffer`, where `scope` goes without saying."""

        def sizes(exprs: tuple[Expr, ...]) -> str:
            return f"({', '.join([(size or self.expr)(expr) for expr in exprs])}{',' * (len(exprs) == 1)})"

        args = [sizes(buffer.shape)]
        if typed or buffer.dtype is not FLOAT32:
            args.append(f'"{buffer.dtype}"')
        if data:
            args.append(f"data={data}")
        if buffer.strides:
            args.append(f"strides={sizes(buffer.strides)}")
        if buffer.offset is None:
            if buffer.offset_factor and buffer not in self.params:  # or TVM would make up a variable
                args.append("elem_offset=0")
        elif (offset := self.expr(buffer.offset)) != f"{self.names[buffer]}.elem_offset":
            args.append(f"elem_offset={offset}")
        if buffer.scope != scope:
            args.append(f"scope={quote(buffer.scope)}")
        if buffer.align is not None:
            args.append(f"align={buffer.align}")
        if buffer.offset_factor:
            args.append(f"offset_factor={buffer.offset_factor}")
        return ", ".join(args)

    def _alloc(self, alloc: Alloc, heads_block: bool) -> bool:
        """Returns whether it was printed as a block's own."""
        buffer, name = alloc.buffer, self.names.declare(alloc.buffer)
        if alloc.scalar and not alloc.attrs and _is_scalar(buffer) and buffer in self._scalar_stores:
            self.scalars.add(buffer)
            self.line(f"{name}: T.{buffer.dtype}", alloc.span)
            return False
        if heads_block and not alloc.attrs:
            self.line(f"{name} = T.sblock_alloc_buffer({self.layout(buffer)})", alloc.span)
            return True
        scope = buffer.scope if buffer.scope in ("local", "shared") else "global"
        args = self.layout(buffer, scope=scope) + (
            f", annotations={self.attrs(alloc.attrs)}" if alloc.attrs else ""
        )
        self.line(f"{name} = T.alloc_{'buffer' if scope == 'global' else scope}({args})", alloc.span)
        return False

    @cached_property
    def _scalar_stores(self) -> dict[Buffer, int]:
        """How often each scalar is stored to. One that is also used as a buffer is left out."""
        stores: Counter[Buffer] = Counter()
        scalars, others = [], set()
        for stmt in statements(self.whole):
            for use in subexprs(*stmt.exprs):
                if isinstance(use, BufferUse) and not (
                    isinstance(use, Load | AddressOf) and use.args == (_ZERO,)
                ):
                    others.add(use.buffer)
            if isinstance(stmt, Alloc) and stmt.scalar:
                scalars.append(stmt.buffer)
            elif isinstance(stmt, Store):
                stores[stmt.buffer] += 1
                if stmt.indices != (_ZERO,) or stmt.mask is not None:
                    others.add(stmt.buffer)
            elif isinstance(stmt, Match):
                others.add(stmt.source.buffer)
            elif isinstance(stmt, Block):
                others.update(region.buffer for region in stmt.regions)
        return {buffer: stores[buffer] for buffer in scalars if buffer not in others}

    def _view(self, view: View) -> None:
        buffer, data = view.buffer, view.data
        name = self.names.declare(buffer)
        if isinstance(data, Data) and _is_reshape(buffer, data.buffer):
            self.line(f"{name} = {self.names[data.buffer]}.view({self.exprs(buffer.shape)})", view.span)
        else:
            scope = data.buffer.scope if isinstance(data, BufferUse) else "global"
            self.line(
                f"{name} = T.decl_buffer({self.layout(buffer, data=self.expr(data), scope=scope)})", view.span
            )

    def _match(self, match: Match) -> None:
        buffer, source = match.buffer, self._region(match.source)
        name = self.names.declare(buffer)
        for var in match.binds:
            if (
                var is buffer.offset
                and is_implicit_offset(buffer)
                and var not in variables(*buffer.shape, *buffer.strides)
            ):
                self.names.spell(var, f"{name}.elem_offset")
            else:
                self.line(f"{self.names.declare(var)} = T.{var.dtype}()")
        # What is left out is the source's to tirc and the default to TVM, so it must be both.
        whole = match.source.buffer
        scope = "global" if whole.scope == "global" else ""
        args = self.layout(buffer, scope=scope, typed=whole.dtype is not FLOAT32)
        self.line(f"{name} = T.match_buffer({source}, {args})", match.span)

    def _store(self, store: Store, previous: Stmt | None) -> None:
        buffer, name, value = store.buffer, self.names[store.buffer], self.expr(store.value)
        if store.mask is not None:
            self.line(
                f"T.masked_store({name}, {value}, {self.exprs((*store.indices, store.mask))})", store.span
            )
        elif buffer not in self.scalars:
            indices = ", ".join([self._slice(index) or self.expr(index) for index in store.indices])
            self.line(f"{name}[{indices or '()'}] = {value}", store.span)
        elif isinstance(previous, Alloc) and previous.buffer is buffer and self._is_initialiser(store):
            declaration = self.lines.pop()
            self.line(f"{declaration.text} = {value}", declaration.span)
        else:
            self.line(f"{name} = {value}", store.span)

    def _is_initialiser(self, store: Store) -> bool:
        """`x: T.int32 = e` is a scalar only if x is assigned again, and there `e` cannot read x."""
        reads = (use.buffer for use in subexprs(store.value) if isinstance(use, BufferUse))
        return self._scalar_stores[store.buffer] > 1 and store.buffer not in reads

    def _slice(self, index: Expr) -> str | None:
        """A ramp as `start:stop`, if TVM can subtract the two."""
        if not isinstance(index, Ramp) or not index.exact or index.dtype.lanes == 1:
            return None
        base, step = index.base, int_value(index.stride) or 0
        length = step * index.dtype.lanes
        if (
            step < 1
            or abs(int_value(base) or 0) + length >= 2**31
            or not all(map(_is_linear, subexprs(base)))
        ):
            return None
        if isinstance(base, Const):
            stop = constant(Const(base.value + length, base.dtype))
        else:
            stop = f"{self.addend(base)} + {constant(Const(length, base.dtype))}"
        return f"{self.expr(base)}:{stop}" + (f":{step}" if step > 1 else "")


def _is_linear(expr: Expr) -> bool:
    return isinstance(expr, Var | Const) or (
        isinstance(expr, Binary) and expr.op in ("+", "-", "*", "//", "%")
    )


def _is_plain(loop: For) -> bool:
    return loop.kind is LoopKind.SERIAL and loop.step == 1 and not loop.attrs and int_value(loop.start) == 0


def _is_bare(buffer: Buffer) -> bool:
    return not buffer.strides and buffer.offset is None and buffer.align is None and not buffer.offset_factor


def _is_scalar(buffer: Buffer) -> bool:
    return (
        buffer.shape == (_ONE,)
        and buffer.scope == "local"
        and _is_bare(buffer)
        and has_type_name(buffer.dtype)
    )


def _is_reshape(view: Buffer, source: Buffer) -> bool:
    """Whether `view` is what `source.view(...)` makes."""
    same = view.dtype is source.dtype and view.scope == source.scope and _is_bare(view)
    same = same and not source.strides and source.offset is None
    return same and bool(view.shape and source.shape) and view.shape != source.shape
