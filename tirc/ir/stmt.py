"""Statements, functions and modules.

A body is a tuple of statements. What `Let`, `Alloc`, `View` and `Match` declare is in scope for the
rest of their body. Each variable and buffer is declared once in a function, so a rewrite that
copies statements gives the copies names of their own with `tirc.ir.rewrite.clone`.
Statements are equal only to themselves; `tirc.ir.equal` compares structure.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, TypeAlias, TypeVar, dataclass_transform

from tirc.errors import Span, TircError, suggest
from tirc.ir.dtype import VOID, DType
from tirc.ir.expr import Buffer, Expr, Var

if TYPE_CHECKING:
    from tirc.ir.graph import Graph

#: Attributes are data that rewrites do not enter, so an Expr here mentions no variables but sizes.
AttrValue: TypeAlias = (
    "bool | int | float | str | Expr | tuple[AttrValue, ...] | Mapping[str, AttrValue] | None"
)
Attrs: TypeAlias = "tuple[tuple[str, AttrValue], ...]"  # sorted by key
Body: TypeAlias = "tuple[Stmt, ...]"

#: Marks a loop over a reduce axis once blocks are removed. It licenses reordering, and fusing the
#: multiply-add of, each `B[i] = B[i] op x` inside it where B outlives the loop and `i` does not vary with it.
REDUCE: Final = "tirc.reduce"
#: A hint on a loop: it and those inside it are blocked for the cache, so the back end may tile them as one.
BLOCKED: Final = "pragma_blocked"
#: A hint on a blocked loop: the operand that all its rows share is followed in memory by the next to be used.
STREAMED: Final = "pragma_streamed"
#: A hint on a loop: its body fills the registers, so copies of it side by side would spill.
ROLLED: Final = "pragma_rolled"
#: A hint on a loop: its guards, and those of the loops inside it, are left for the back end to mask.
MASKED_EDGES: Final = "pragma_masked_edges"

_T = TypeVar("_T")


def is_hint(key: str) -> bool:
    """Whether an annotation is one that may be dropped, unlike an unknown one."""
    return key == REDUCE or key.startswith(
        ("pragma_", "software_pipeline_", "meta_schedule.", "double_buffer_")
    )


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[_T]) -> type[_T]:
    """An immutable record that is equal only to itself."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


class Printable:
    def __repr__(self) -> str:
        from tirc.ir.printer import to_text

        return to_text(self)

    def _repr_html_(self) -> str:
        from tirc.ir.html import to_html

        return to_html(repr(self))


class Summary(NamedTuple):
    """What a statement and those inside it come to."""

    used: frozenset[Buffer]  # as `buffers_used` gives them
    listed: frozenset[Buffer]  # in the `reads` and `writes` of blocks
    aliases: frozenset[Buffer]  # the views and windows that it declares
    has_effects: bool


class Stmt(Printable):
    span: Span | None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The expressions that the statement itself evaluates, in order."""
        return ()

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ()

    @cached_property
    def summary(self) -> Summary:
        """Worked out once, since a schedule asks about every nest at each step, and changes few."""
        from tirc.ir.walk import summarise

        return summarise(self)


class Nest(Stmt):
    """A statement with one body."""

    body: Body

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@node
class Store(Stmt):
    """`value` has the type that a load of the same place would have."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value, *self.indices) if self.mask is None else (self.mask, self.value, *self.indices)


@node
class Let(Stmt):
    var: Var
    value: Expr
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)


@node
class Alloc(Stmt):
    """Fresh, uninitialised memory. A mutable scalar is a "local" buffer of shape (1,) with `scalar` set."""

    buffer: Buffer
    attrs: Attrs = ()
    scalar: bool = False
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.buffer.layout


@node
class View(Stmt):
    """`T.decl_buffer`: another way to address the memory at `data`, most often a `Data`."""

    buffer: Buffer
    data: Expr
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.data, *self.buffer.layout)


class Range(NamedTuple):
    start: Expr
    stop: Expr | None = None  # None is the single index `start`


class Region(NamedTuple):
    buffer: Buffer
    ranges: tuple[Range, ...]
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(bound for bounds in self.ranges for bound in bounds if bound is not None)


@node
class Match(Stmt):
    """`T.match_buffer` in a block: `buffer` is a window on the last dimensions of `source`.

    It binds `binds`, the variables that first appear as its own sizes, strides or offset.
    """

    buffer: Buffer
    source: Region
    binds: tuple[Var, ...] = ()
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.source.exprs


@node
class Evaluate(Stmt):
    value: Expr
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)


@node
class Assert(Stmt):
    condition: Expr
    message: str
    kind: str = "RuntimeError"  # the exception that TVM would raise
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)


@node
class Jump(Stmt):
    kind: Literal["return", "break", "continue"]
    value: Expr | None = None
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return () if self.value is None else (self.value,)


@node
class If(Stmt):
    condition: Expr
    then: Body
    otherwise: Body = ()
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.then, self.otherwise


@node
class While(Nest):
    condition: Expr
    body: Body
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.condition,)


class LoopKind(Enum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unroll"
    THREAD = "thread_binding"


@node
class For(Nest):
    """`for var in range(start, stop, step)`. The bounds have the variable's type and are evaluated once."""

    var: Var
    start: Expr
    stop: Expr
    body: Body
    kind: LoopKind = LoopKind.SERIAL
    step: int = 1
    thread: str | None = None  # such as "threadIdx.x"
    attrs: Attrs = ()
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.start, self.stop

    @property
    def is_concurrent(self) -> bool:
        """Whether its kind claims that the iterations may run in any order."""
        return self.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED)

    @property
    def reduces(self) -> bool:
        return any(key == REDUCE and value for key, value in self.attrs)


@node
class Attr(Nest):
    """`with T.attr(target, key, value)`: kept and printed, with no effect on what the body computes."""

    target: Expr
    key: str
    value: Expr
    body: Body
    span: Span | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.target, self.value


class Axis(NamedTuple):
    """`var = T.axis.<kind>((start, stop), value)`. Its three expressions lie outside the block."""

    var: Var
    kind: Literal["spatial", "reduce", "scan", "opaque"]
    start: Expr
    stop: Expr
    value: Expr


@node
class Init(Nest):
    """`with T.init()`. It stands directly in a block's body, after the declarations and before the rest."""

    body: Body
    span: Span | None = None


@node
class Block(Nest):
    """`with T.sblock(name)`. `where` lies outside the axes, and guards them and the body.

    `reads` and `writes` are as declared, or None. They name buffers from outside the block.
    """

    name: str
    axes: tuple[Axis, ...]
    body: Body
    where: Expr | None = None
    reads: tuple[Region, ...] | None = None
    writes: tuple[Region, ...] | None = None
    attrs: Attrs = ()
    span: Span | None = None
    #: Follows the block through rewrites, as a variable does a loop. Like the span, it is not structure.
    identity: object = field(default_factory=object)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        values = tuple(expr for axis in self.axes for expr in (axis.start, axis.stop, axis.value))
        return values if self.where is None else (self.where, *values)

    @property
    def regions(self) -> tuple[Region, ...]:
        """Those that it declares: its reads, and then its writes."""
        return (*(self.reads or ()), *(self.writes or ()))

    @property
    def init(self) -> Init | None:
        return next((stmt for stmt in self.body if isinstance(stmt, Init)), None)


@node
class PrimFunc(Printable):
    """The body is the implicit root block. It is one `Block` named "root" only if that declares more
    than buffers: attributes, regions or windows.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    body: Body
    attrs: Attrs = ()
    returns: DType = VOID
    private: bool = False
    span: Span | None = None

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(param for param in self.params if isinstance(param, Buffer))

    @property
    def sizes(self) -> tuple[Var, ...]:
        """The variables that the arguments' shapes, strides and offsets bind."""
        from tirc.ir.walk import variables

        found = variables(*(expr for buffer in self.buffers for expr in buffer.layout))
        return tuple(var for var in found if var not in self.params)

    @cached_property
    def is_confined(self) -> bool:
        """Whether it touches only its arguments and its own temporaries."""
        from tirc.ir.walk import expressions, reaches_outside

        return not any(map(reaches_outside, expressions(self.body)))


@node
class Module(Printable):
    """`functions` are its kernels. Its graph functions are kept apart, in `graphs`."""

    functions: tuple[PrimFunc, ...]
    name: str | None = None  # of the @I.ir_module class; None for bare functions
    attrs: Attrs = ()
    span: Span | None = None
    graphs: tuple[Graph, ...] = ()

    @cached_property
    def by_name(self) -> Mapping[str, PrimFunc | Graph]:
        return {func.name: func for group in (self.functions, self.graphs) for func in group}

    def main(self, name: str | None = None) -> PrimFunc | Graph:
        """The function `name`; without one, `main` or else the only public function or graph."""
        by_name = self.by_name
        if (name or "main") in by_name:
            return by_name[name or "main"]
        public = [func for func in by_name.values() if not func.private] or list(by_name.values())
        public = [func for func in public if not isinstance(func, PrimFunc)] or public
        if name is None and len(public) == 1:
            return public[0]
        choices = f"choose one with --func: {', '.join(by_name)}"
        if name is None:
            raise TircError("no function is called main", self.span, hint=choices)
        raise TircError(f"no function is called {name}", self.span, hint=suggest(name, by_name) or choices)

    def entry(self, name: str | None = None) -> PrimFunc:
        """What `main` gives, where only a kernel will do."""
        func = self.main(name)
        if not isinstance(func, PrimFunc):
            hint = f"name one of its kernels: {', '.join(kernel.name for kernel in self.functions)}"
            raise TircError(f"{func.name} is a graph function, not a kernel", func.span, hint=hint)
        return func
