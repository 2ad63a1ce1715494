"""Graph functions: named values, each bound once, by a call or by an operation that moves no data.

Every rank and element type is known, and every size is an int64 expression. So a shape or a scalar is
its own type, and only tensors exist when the program runs. A size variable is bound where it first
stands alone in the type of a parameter or of a binding; a later mention must agree with its value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Final, TypeAlias, TypeVar

from tirc.errors import Span
from tirc.ir.dtype import DType
from tirc.ir.expr import Const, Expr, Var
from tirc.ir.stmt import Attrs, Printable, node

#: The attribute of a pure function whose calls write their arguments.
FORCE_PURE: Final = "relax.force_pure"

_T = TypeVar("_T")
#: A leaf, or tuples of leaves to any depth.
Tree: TypeAlias = _T | tuple["Tree[_T]", ...]


class Unnamed(Var):
    """A size that the text has no name for, such as one on which the arms of a branch differ."""

    __slots__ = ()


@dataclass(frozen=True)
class Tensor:
    """Contiguous, in row-major order."""

    shape: tuple[Expr, ...]
    dtype: DType


@dataclass(frozen=True)
class Shape:
    sizes: tuple[Expr, ...]


@dataclass(frozen=True)
class Storage:
    """Bytes in which tensors are placed."""

    size: Expr
    scope: str


Leaf: TypeAlias = Tensor | Shape | Storage | Expr
Type: TypeAlias = Tree[Leaf]


@node
class Value:
    """It is equal only to itself. Names need not be unique."""

    name: str
    type: Type
    span: Span | None = None


@dataclass(frozen=True)
class Constant:
    """`R.const`: a tensor of no dimensions."""

    value: Const


@dataclass(frozen=True)
class Item:
    whole: Operand
    index: int


Atom: TypeAlias = Value | Constant | Shape | Expr
Operand: TypeAlias = "Atom | Item | tuple[Operand, ...]"


@node
class Binding:
    """`value = operation(args)`. A type that the text states, as `out_ty=` does, is that of `value`."""

    value: Value
    args: tuple[Operand, ...]
    span: Span | None


class Alias(Binding):
    """`value = args[0]`."""


class ShapeOf(Binding):
    """`R.shape_of(tensor)`."""


class Reshape(Binding):
    """`R.reshape(tensor, shape)`: the same memory."""


class MatchCast(Binding):
    """`R.match_cast(args[0], type)`: the same value, once its sizes are bound or checked."""


class Part(Binding):
    """`R.memory.view`: the memory of the tensor `args[0]` from its byte `args[1]` on."""


class AllocStorage(Binding):
    """`R.memory.alloc_storage`."""


@node
class AllocTensor(Binding):
    """A new, uninitialised tensor: in memory of its own, or at byte `args[1]` of the storage `args[0]`."""

    scope: str = "global"


@node
class CallOut(Binding):
    """`R.call_tir`, or `R.call_dps_packed` if `extern`: the callee takes `args` and then the outputs.

    An output with an index in `inplace`, other than -1, is that argument instead, and is not passed again.
    """

    callee: str
    extern: bool = False
    inplace: tuple[int, ...] = ()


@node
class Invoke(Binding):
    """A call that only writes its arguments: of a kernel, or `R.call_packed` if `extern`. It gives `()`."""

    callee: str
    extern: bool = False
    inputs: int = 0  # how many of an extern's first arguments it only reads


@node
class CallGraph(Binding):
    callee: str


@node
class Arm:
    body: Steps
    result: Operand
    span: Span | None = None  # of its last line


@node
class Branch(Binding):
    """The result of the first arm if `args[0]`, a condition or a tensor of one element, holds."""

    arms: tuple[Arm, Arm]


@node
class Dataflow:
    """`with R.dataflow()`. Only its `outputs` are in scope after it."""

    body: tuple[Binding, ...]
    outputs: tuple[Value, ...]
    span: Span | None = None


Steps: TypeAlias = tuple[Binding | Dataflow, ...]


@node
class Graph(Printable):
    name: str
    params: tuple[Value, ...]
    body: Steps
    result: Operand
    attrs: Attrs = ()
    pure: bool = True
    private: bool = False
    span: Span | None = None
    #: Where the result is returned.
    end: Span | None = None


def leaves(tree: Tree[_T]) -> list[_T]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def resolve(operand: Operand, meaning: Callable[[Atom], Tree[_T]]) -> Tree[_T]:
    """What `operand` is, given the `meaning` of each value and literal in it."""
    if isinstance(operand, tuple):
        return tuple([resolve(item, meaning) for item in operand])
    if isinstance(operand, Item):
        whole = resolve(operand.whole, meaning)
        assert isinstance(whole, tuple)
        return whole[operand.index]
    return meaning(operand)


def atoms(operand: Operand) -> list[Atom]:
    """The values and literals that `operand` mentions."""
    if isinstance(operand, tuple):
        return [atom for item in operand for atom in atoms(item)]
    return atoms(operand.whole) if isinstance(operand, Item) else [operand]


def values_in(operand: Operand) -> list[Value]:
    return [it for it in atoms(operand) if isinstance(it, Value)]


def in_order(body: Steps) -> Iterator[Binding]:
    """The bindings of `body` itself, those of its dataflow blocks included."""
    for step in body:
        yield from step.body if isinstance(step, Dataflow) else (step,)


def bindings(body: Steps) -> list[Binding]:
    """Every binding at any depth. A branch follows those of its arms."""
    found: list[Binding] = []
    for binding in in_order(body):
        if isinstance(binding, Branch):
            found += bindings(binding.arms[0].body) + bindings(binding.arms[1].body)
        found.append(binding)
    return found


def map_bindings(body: Steps, change: Callable[[Binding], list[Binding]]) -> tuple[Binding, ...]:
    """Replaces each binding with what `change` makes of it, in the order of `bindings`."""
    result: list[Binding] = []
    for binding in in_order(body):
        if isinstance(binding, Branch):
            then, otherwise = [replace(arm, body=map_bindings(arm.body, change)) for arm in binding.arms]
            if (then.body, otherwise.body) != (binding.arms[0].body, binding.arms[1].body):
                binding = Branch(binding.value, binding.args, binding.span, (then, otherwise))
        result += change(binding)
    return tuple(result)


def callees(graph: Graph) -> dict[str, None]:
    """The functions of the module that `graph` calls, as an ordered set."""
    return {
        it.callee: None
        for it in bindings(graph.body)
        if isinstance(it, CallGraph) or (isinstance(it, CallOut | Invoke) and not it.extern)
    }
