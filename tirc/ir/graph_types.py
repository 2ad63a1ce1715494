"""The types of a graph's values: what follows from an operand, a branch or a call, and how to say one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Final, TypeVar

from tirc.ir.build import binary, int_value, widen
from tirc.ir.dtype import INT64
from tirc.ir.expr import DIVISIONS, Binary, Const, Expr, Var
from tirc.ir.graph import (
    Arm,
    Atom,
    Binding,
    Constant,
    Graph,
    Leaf,
    MatchCast,
    Operand,
    Shape,
    Storage,
    Tensor,
    Tree,
    Type,
    Unnamed,
    Value,
    bindings,
    resolve,
)
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import variables

_T = TypeVar("_T")
_FOLDED: Final[Mapping[str, Callable[[int, int], int]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


def type_of(operand: Operand) -> Type:
    return resolve(operand, _atom_type)


def _atom_type(atom: Atom) -> Type:
    if isinstance(atom, Value):
        return atom.type
    return Tensor((), atom.value.dtype) if isinstance(atom, Constant) else atom


def tensor_of(operand: Operand) -> Tensor:
    """The type of an operand that is known to be a tensor."""
    tensor = type_of(operand)
    assert isinstance(tensor, Tensor)
    return tensor


def leaves_of(type_: Type) -> list[Leaf]:
    return [leaf for item in type_ for leaf in leaves_of(item)] if isinstance(type_, tuple) else [type_]


def shaped_like(type_: Type, items: Iterable[_T]) -> Tree[_T]:
    """`items`, one for each leaf of `type_`, in the same tuples."""
    rest = iter(items)
    return tuple([shaped_like(item, rest) for item in type_]) if isinstance(type_, tuple) else next(rest)


def sizes_of(type_: Type) -> list[Expr]:
    """Every size and scalar in a type, in order."""
    if isinstance(type_, tuple):
        return [size for item in type_ for size in sizes_of(item)]
    if isinstance(type_, Tensor | Shape):
        return list(type_.shape if isinstance(type_, Tensor) else type_.sizes)
    return [type_.size if isinstance(type_, Storage) else type_]


def map_sizes(type_: Type, change: Callable[[Expr], Expr]) -> Type:
    def changed(leaf: Leaf) -> Leaf:
        if isinstance(leaf, Tensor):
            return Tensor(tuple(map(change, leaf.shape)), leaf.dtype)
        if isinstance(leaf, Shape):
            return Shape(tuple(map(change, leaf.sizes)))
        return Storage(change(leaf.size), leaf.scope) if isinstance(leaf, Storage) else change(leaf)

    return shaped_like(type_, map(changed, leaves_of(type_)))


def size(value: int) -> Const:
    return Const(value, INT64)


def product(sizes: Sequence[Expr], factor: int = 1) -> Expr:
    """With the constants multiplied out."""
    others = [expr for expr in sizes if int_value(expr) is None]
    for expr in sizes:
        factor *= 1 if (value := int_value(expr)) is None else value
    factors = others if factor == 1 and others else [*others, size(factor)]
    return reduce(lambda a, b: binary("*", a, b), factors)


class _Folder(Rewriter):
    def expr(self, expr: Expr) -> Expr:
        match expr := self.operands(expr):
            case Binary(op, Const(int(a)), Const(int(b))) if op in _FOLDED and (b or op not in DIVISIONS):
                return size(value) if abs(value := _FOLDED[op](a, b)) < 2**63 else expr
        return expr


def with_sizes(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """A size or a scalar with `values` put in, as the text would give it: in int64, and folded."""
    if not (expr.args and expr.exact):
        return substitute(expr, values)
    if expr.dtype.is_bool:
        return _Folder(values).expr(expr)
    return _Folder().expr(widen(substitute(widen(expr), values)))


def bytes_of(tensor: Tensor) -> Expr:
    return product(tensor.shape, tensor.dtype.bytes)


def is_named(*sizes: Expr) -> bool:
    """Whether the text can say these sizes."""
    return not any(isinstance(var, Unnamed) for var in variables(*sizes))


def conforms(a: Type, b: Type) -> bool:
    """Whether two types differ in nothing but their sizes."""
    match a, b:
        case Tensor(), Tensor():
            return a.dtype is b.dtype and len(a.shape) == len(b.shape)
        case Shape(), Shape():
            return len(a.sizes) == len(b.sizes)
        case Expr(), Expr():
            return a.dtype.is_float == b.dtype.is_float and a.dtype.is_bool == b.dtype.is_bool
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(conforms, a, b))
    return False


def size_pairs(declared: Type, actual: Type) -> Iterator[tuple[Expr, Expr]]:
    """The sizes that must be equal, of two types that conform."""
    return zip(sizes_of(declared), sizes_of(actual), strict=True)


def first_values(declared: Type, actual: Type) -> dict[Var, Expr]:
    """For each variable that stands alone in `declared`, what `actual` has at its first such place."""
    return {var: value for var, value in list(size_pairs(declared, actual))[::-1] if isinstance(var, Var)}


def parameter_types(graph: Graph) -> Type:
    return tuple(param.type for param in graph.params)


def call_type(callee: Graph, args: Sequence[Operand]) -> Type:
    """What a call gives. A size that the callee finds for itself has no name in the caller."""
    given = first_values(parameter_types(callee), type_of(tuple(args)))
    return map_sizes(type_of(callee.result), lambda expr: _outside(expr, given))


def _outside(expr: Expr, given: Mapping[Var, Expr]) -> Expr:
    return with_sizes(expr, given) if variables(expr).keys() <= given.keys() else Unnamed("?", expr.dtype)


def branch_type(arms: Sequence[Arm], outside: Collection[Var]) -> Type:
    """What both arms give. A size keeps its name if they agree on it, in terms of those bound `outside`."""
    others = iter(sizes_of(type_of(arms[1].result)))

    def joined(expr: Expr) -> Expr:
        is_kept = next(others) == expr and all(var in outside for var in variables(expr))
        return expr if is_kept else Unnamed("?", INT64 if expr.dtype.is_int else expr.dtype)

    return map_sizes(type_of(arms[0].result), joined)


def named_sizes(graph: Graph) -> dict[Var, None]:
    """The variables that the parameters and the casts bind, as an ordered set."""
    casts = [it.value for it in bindings(graph.body) if isinstance(it, MatchCast)]
    return variables(*[expr for value in (*graph.params, *casts) for expr in sizes_of(value.type)])


def outputs_of(binding: Binding) -> list[Tensor]:
    return [leaf for leaf in leaves_of(binding.value.type) if isinstance(leaf, Tensor)]


def describe(type_: Type) -> str:
    """For a message: `float32[n, 4]`."""
    if isinstance(type_, tuple):
        return f"({', '.join(map(describe, type_))}{',' * (len(type_) == 1)})"
    if isinstance(type_, Tensor | Shape):
        sizes = ", ".join(map(describe_size, sizes_of(type_)))
        return f"{type_.dtype if isinstance(type_, Tensor) else 'shape'}[{sizes}]"
    return "a storage" if isinstance(type_, Storage) else f"a scalar {type_.dtype}"


def describe_size(expr: Expr) -> str:
    from tirc.ir.print_graph import SizePrinter
    from tirc.ir.print_names import Names

    return SizePrinter(Names((), set)).expr(expr)
