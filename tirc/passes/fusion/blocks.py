"""A piece as plain nests around blocks, which the automatic scheduler then takes like any others."""

from __future__ import annotations

from tirc.ir import INT64, Alloc, Axis, Block, Body, Buffer, Expr, For, Init, Load, Stmt, Store, Var
from tirc.ir.build import integer
from tirc.ir.rewrite import substitute
from tirc.passes.fusion.formulas import Extents, Piece, index_of


def blocks(piece: Piece) -> Body:
    """An unscheduled nest, or two if a fold has an epilogue."""
    spatial = {loop.var: piece.extents[loop.var] for loop in piece.spatial}
    target = piece.target
    if (fold := piece.fold) is None:
        return (_block(piece, spatial, {}, target, piece.value),)
    is_direct = piece.value is fold.total and all(not it.terms or it.atom for it in piece.place)
    shape = tuple(index_of(it, piece.sizes) for it in spatial.values())
    totals = Buffer(f"{piece.tensor.name}_total", fold.total.dtype, shape, span=piece.span)
    held = target if is_direct else Load(totals, tuple(spatial))
    folding = _block(
        piece, spatial, fold.extents, held, substitute(fold.step, {fold.total: held}), fold.start
    )
    if is_direct:
        return (folding,)
    return (
        Alloc(totals),
        folding,
        _block(piece, spatial, {}, target, substitute(piece.value, {fold.total: held})),
    )


def _block(
    piece: Piece, spatial: Extents, reducing: Extents, target: Load, value: Expr, start: Expr | None = None
) -> Stmt:
    stops = {var: index_of(it, piece.sizes) for var, it in {**spatial, **reducing}.items()}
    loops, zero = {var: var.fresh() for var in stops}, integer(0, INT64)
    names = {var: Var(f"v_{var.name}", INT64) for var in stops}
    axes = tuple(
        Axis(name, "reduce" if var in reducing else "spatial", zero, stops[var], loops[var])
        for var, name in names.items()
    )
    indices = tuple(substitute(it, names) for it in target.indices)
    body: Body = (Store(target.buffer, indices, substitute(value, names), span=piece.span),)
    if start is not None:
        body = (Init((Store(target.buffer, indices, start, span=piece.span),), piece.span), *body)
    nest: Stmt = Block(piece.name, axes, body, span=piece.span)
    for var in reversed(stops):
        nest = For(loops[var], zero, stops[var], (nest,), span=piece.span)
    return nest
