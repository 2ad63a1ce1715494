"""A convolution of a tensor with zeros between its elements, as a transposed convolution is.

    y[i] = sum(p[i + k] * w[k] for k in range(4))        where p[j] = x[j // 2] if j % 2 == 0 else 0.0

Each *phase* of the result, `y[2 * i]` and `y[2 * i + 1]`, meets `x` with only half of the weights, and gets a
piece of its own. The other terms are not dropped, since a weight may be infinite. Their sum depends on the
constants alone, so it is computed at load. That only reorders the sum.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.reduction import identity
from tirc.arith import Linear
from tirc.ir import Binary, Buffer, Const, Expr, Load, Select, Var
from tirc.ir.build import binary, int_value
from tirc.ir.rewrite import substitute
from tirc.ir.walk import subexprs, variables
from tirc.passes.auto.costs import ceil_div
from tirc.passes.auto.stages import Loop
from tirc.passes.fusion.formulas import Formula, Piece, index_of
from tirc.passes.fusion.network import Network

_MAX_PHASES: Final = 16


class _Lattice(NamedTuple):
    """Along dimension `at`, a tensor is `filling` except at each `step` from `first` on, which are `kept`."""

    at: int
    step: int
    first: int
    filling: Const
    kept: Piece


def split_phases(net: Network) -> None:
    for tensor in net.in_order():
        piece = net.whole(tensor)
        if piece is None or piece.fold is None or tensor in net.constants or not _is_sum(piece):
            continue
        loaded = {it.buffer for it in subexprs(piece.fold.step) if isinstance(it, Load)}
        varying = list(loaded - net.constants)
        if len(varying) == 1 and net.is_private(varying[0], tensor) and (source := net.whole(varying[0])):
            _split(net, tensor, source)


def _split(net: Network, tensor: Buffer, source: Piece) -> None:
    """Along each dimension of `source` in turn."""
    for at in range(len(source.place)):
        lattice = _lattice(source, at)
        if lattice and (formula := _phases(net, net.formulas[tensor], source.tensor, lattice)):
            net.define(lattice.kept.tensor, (lattice.kept,))
            net.redefine(tensor, formula)
            source = lattice.kept


def _is_sum(piece: Piece) -> bool:
    match piece.fold and piece.fold.step:
        case Binary("+", total, _) if piece.fold and total is piece.fold.total:
            return piece.fold.may_reorder and piece.is_contraction
    return False


def _every(piece: Piece, loop: Loop, step: int, first: int) -> Piece | None:
    """The piece at each `step` of a loop from `first` on, if there is any."""
    count = Linear(ceil_div(loop.size - first, step))
    groups = piece.extents, piece.depths
    spatial, reducing = ({var: count if var is loop.var else it for var, it in own.items()} for own in groups)
    point = {loop.var: Linear.of(loop.var) * step + first}
    return piece.moved(point, spatial, reducing) if count.constant > 0 else None


def _lattice(source: Piece, at: int) -> _Lattice | None:
    loop = next((it for it in source.spatial if it.var is source.place[at].atom and it.extent), None)
    if source.fold or loop is None:
        return None
    remainders = (it for it in subexprs(source.value) if isinstance(it, Binary) and it.op == "%")
    step = next((int_value(it.b) for it in remainders if loop.var in variables(it.a)), None)
    if step is None or not 1 < step <= min(_MAX_PHASES, loop.size // 2):
        return None
    slices = [it for first in range(step) if (it := _every(source, loop, step, first))]
    fillings = {it.value for it in slices if isinstance(it.value, Const) and not it.value.exact}
    match [first for first, it in enumerate(slices) if it.value not in fillings], list(fillings):
        case [first], [filling]:
            kept, shape = slices[first], list(source.tensor.shape)
            shape[at] = index_of(kept.extents[loop.var], kept.sizes)
            kept = replace(
                kept,
                tensor=replace(source.tensor, shape=tuple(shape)),
                place=source.place[: at + 1] + kept.place[at + 1 :],
            )
            return _Lattice(at, step, first, filling, kept)
    return None


def _phases(net: Network, formula: Formula, source: Buffer, lattice: _Lattice) -> Formula | None:
    """The phases of each piece, if all of them can be split."""
    loops = [_window(piece, source, lattice) for piece in formula]
    if None in loops or len(formula) * lattice.step > _MAX_PHASES:
        return None
    pairs = zip(formula, filter(None, loops), strict=True)
    return tuple(
        _phase(net, part, source, lattice, tap, (lattice.first - phase - offset) % lattice.step)
        for piece, (row, tap, offset) in pairs
        for phase in range(lattice.step)
        if (part := _every(piece, row, lattice.step, phase))
    )


def _window(piece: Piece, source: Buffer, lattice: _Lattice) -> tuple[Loop, Loop, int] | None:
    """If its fold reads the source once, at `row + tap + offset`, and each phase keeps some of the fold."""
    reads = piece.reads_of(source)
    if len(reads) != 1 or any(isinstance(it, Load) and it.buffer is source for it in subexprs(piece.value)):
        return None
    index = reads[0].indices[lattice.at]
    match [it for it in piece.loops if index.terms.get(it.var) == 1 and it.extent]:
        case [row, tap] if (
            len(index.terms) == 2 and tap.reduces and not row.reduces and tap.size >= lattice.step
        ):
            return (row, tap, index.constant) if len(piece.reducing) > 1 else None
    return None


def _phase(net: Network, piece: Piece, source: Buffer, lattice: _Lattice, tap: Loop, first: int) -> Piece:
    """The taps from `first` on meet what is kept."""
    live = _every(piece, tap, lattice.step, first)
    assert live and live.fold
    facts = live.facts

    def kept(load: Load) -> Expr:
        if load.buffer is not source:
            return load
        indices = list(load.indices)
        indices[lattice.at] = index_of(facts.divide(facts.index(indices[lattice.at]), lattice.step), facts)
        return load.on(lattice.kept.tensor, tuple(indices))

    rest = _rest(net, piece, source, lattice.filling, binary("==", binary("%", tap.var, lattice.step), first))
    live = live.with_loads(kept)
    assert live.fold
    return replace(live, value=substitute(live.value, {live.fold.total: Binary("+", live.fold.total, rest)}))


def _rest(net: Network, piece: Piece, source: Buffer, filling: Const, is_live: Expr) -> Load:
    """Defines the sum of the terms that meet the filling."""
    fold = piece.with_loads(lambda load: filling if load.buffer is source else load).fold
    assert fold is not None
    used = variables(fold.step)
    extents: dict[Var, Linear] = {var: it for var, it in piece.extents.items() if var in used}
    shape = tuple(index_of(it, piece.sizes) for it in extents.values())
    tensor = Buffer(f"{piece.tensor.name}_rest", fold.total.dtype, shape, span=piece.span)
    start = identity("+", tensor.dtype)
    assert isinstance(start, Const)
    fold = fold._replace(start=start, step=Select(is_live, fold.total, fold.step))
    place = tuple(map(Linear.of, extents))
    net.define(
        tensor,
        (replace(piece, tensor=tensor, extents=extents, place=place, value=fold.total, fold=fold, calls=()),),
    )
    net.constants.add(tensor)
    return Load(tensor, tuple(extents), None, piece.span)
