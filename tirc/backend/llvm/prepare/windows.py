"""A reduction over a few neighbours, written out, so that it is a stencil like any other.

`for d in range(2): y[j] += x[j + d] * w[d]` becomes `y[j] = y[j] + x[j] * w[0] + x[j + 1] * w[1]`.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from math import prod
from typing import Final

from tirc.arith import Linear
from tirc.backend.llvm.prepare.nest import Nest, Place
from tirc.backend.llvm.unit import Options
from tirc.ir import Binary, Call, Callee, Expr, Var
from tirc.ir.rewrite import substitute
from tirc.ir.walk import size, subexprs
from tirc.passes.hardware import DENSE_STRIDE, WINDOW_POINTS

_MAX_NODES: Final = 6000
#: Up to this many points need not be neighbours.
_FEW_POINTS: Final = 9


def streamed(nest: Nest) -> list[Place]:
    """The reads that move with every axis."""
    return [place for place in nest.reads.values() if all(map(place.stride, nest.axes))]


def is_window(nest: Nest) -> bool:
    """Unlike a contraction, it reads along rows an operand that no two results share whole."""
    points = prod(axis.extent for axis in nest.reducing)
    is_fixed = all(axis.limit is None for axis in nest.reducing)
    if not (nest.reducing and nest.spatial and is_fixed) or points > WINDOW_POINTS:
        return False
    vector = nest.spatial[-1]
    if nest.place.stride(vector) != 1 or any(abs(it.stride(vector)) > DENSE_STRIDE for it in nest.places):
        return False
    streams = streamed(nest)
    slides = any(0 < abs(place.stride(it)) <= DENSE_STRIDE for place in streams for it in nest.reducing)
    copies = max(1, sum(node is nest.last.own for node in subexprs(nest.last.value))) if nest.last else 1
    if not streams or copies * points * size(nest.value) > _MAX_NODES:
        return False
    if nest.update is None and sum(node is nest.own for node in subexprs(nest.value)) > 1:
        return False  # the text would double with each point
    return points <= _FEW_POINTS or slides or bool(nest.lazy)


def written_out(nest: Nest, options: Options) -> Nest:
    fuses = options.target.fma and nest.value.dtype.is_float and nest.may_reorder(options.strict_float)
    step = nest.value
    match nest.update:
        case ("+", Binary("*", a, b)) if fuses:
            step = Call(Callee.INTRINSIC, "fma", (a, b, nest.own), step.dtype)
    total: Expr = nest.initial or nest.own
    names: dict[Place, Var] = {}
    lazy = set()
    for offsets in product(*(range(axis.extent) for axis in nest.reducing)):
        point = {axis.var: Linear(offset) for axis, offset in zip(nest.reducing, offsets, strict=True)}
        here = replace(nest, value=step).moved(point)
        renamed = {name: names.setdefault(place, name.fresh()) for name, place in here.reads.items()}
        lazy |= {renamed[name] for name in nest.lazy}
        total = substitute(here.value, {**renamed, nest.own: total})
    reads = {name: place for place, name in names.items()}
    nest, last = nest.parted()
    if last is not None:
        total = substitute(last.value, {last.own: total})
        reads |= last.reads
        lazy |= last.lazy
    return replace(nest, axes=nest.spatial, value=total, reads=reads, lazy=frozenset(lazy), initial=None)
