"""A network back into kernels: one for each tensor that is stored between calls.

A chain is a kernel. Any other formula takes in the formulas that only it needs, for the automatic scheduler
to fuse, but no second contraction unless the two make an attention.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.ir import Alloc, Attrs, Body, Buffer, PrimFunc, Stmt, Var
from tirc.ir.graph import Binding
from tirc.ir.rewrite import Rewriter, with_attr
from tirc.ir.walk import buffers_used, expressions, statements, variables
from tirc.passes.auto import FUSED
from tirc.passes.fusion.blocks import blocks
from tirc.passes.fusion.chains import Chain
from tirc.passes.fusion.formulas import Piece
from tirc.passes.fusion.in_place import write_in_place
from tirc.passes.fusion.inlining import merge_formulas
from tirc.passes.fusion.layouts import Lanes, Layouts
from tirc.passes.fusion.network import Network
from tirc.passes.fusion.phases import split_phases
from tirc.passes.fusion.planning import Planner
from tirc.passes.fusion.tasks import tasks
from tirc.passes.fusion.weights import Weights
from tirc.passes.hardware import Hardware

_MAX_FORMULAS: Final = 16


class Fused(NamedTuple):
    """A kernel that takes `inputs`, then `sizes`, and then its result. It has no name yet."""

    kernel: PrimFunc
    inputs: list[Buffer]
    sizes: list[Var]
    #: The calls that it does some of the work of.
    calls: list[Binding]
    is_tiled: bool


class Writer:
    """Optimises `net` for `hardware`. Without any, it only fuses."""

    def __init__(self, net: Network, hardware: Hardware | None, bounds: Attrs) -> None:
        self._net, self._bounds = net, bounds
        self._chains: Mapping[Piece, Chain] = {}
        self._final: dict[Piece, tuple[Piece, Lanes | None]] = {}
        merge_formulas(net)
        if hardware is None:
            write_in_place(net, lambda _: False)
        else:
            self._tile(Layouts(net, hardware))
        self._position = {tensor: at for at, tensor in enumerate(net.in_order())}

    def _tile(self, layouts: Layouts) -> None:
        layouts.choose()
        split_phases(self._net)
        write_in_place(self._net, lambda piece: layouts.lanes(piece) is not None)
        self._chains = Planner(self._net, layouts).chains()
        weights = Weights(self._net, layouts.hardware)
        for chain in self._chains.values():
            for piece in chain.pieces:
                lanes = layouts.lanes(piece)
                self._final[piece] = weights.packed(piece, lanes) if lanes else (piece, None)

    def kernel(self, tensor: Buffer) -> Fused:
        group, pieces = self._group(tensor), list[Piece]()
        body: list[Stmt] = [Alloc(it) for it in group[:-1]]
        for piece in (it for member in group for it in self._net.formulas[member]):
            if chain := self._chains.get(piece):
                body += tasks(chain, self._final)
                pieces += chain.pieces
            elif piece not in self._final:  # or else it rides with another
                body += blocks(piece)
                pieces.append(piece)
        body.sort(key=lambda stmt: not isinstance(stmt, Alloc))
        func, inputs, sizes = self._closed(tensor, tuple(body))
        calls = list(dict.fromkeys(call for piece in pieces for call in piece.calls))
        return Fused(func, inputs, sizes, calls, any(piece in self._chains for piece in pieces))

    def _group(self, root: Buffer) -> list[Buffer]:
        """The tensors that the kernel of `root` computes, with `root` last."""
        net, group = self._net, [root]
        while not self._is_tiled(root) and len(group) < _MAX_FORMULAS:
            sources = {it for member in group for it in net.sources(member) if it in net.formulas}
            ranked = sorted(sources.difference(group), key=lambda it: -self._position[it])
            if (joining := next((it for it in ranked if self._may_join(it, group)), None)) is None:
                break
            group.append(joining)
        return sorted(group, key=self._position.__getitem__)

    def _is_tiled(self, tensor: Buffer) -> bool:
        return any(piece in self._chains for piece in self._net.formulas[tensor])

    def _may_join(self, tensor: Buffer, group: list[Buffer]) -> bool:
        net = self._net
        is_alike = (tensor in net.constants) == (group[0] in net.constants)
        if tensor in net.pinned or self._is_tiled(tensor) or not is_alike or len(net.formulas[tensor]) > 1:
            return False
        if not set(net.readers(tensor)) <= set(group):
            return False
        (piece,), members = net.formulas[tensor], [it for member in group for it in net.formulas[member]]
        products = [it for it in members if it.is_contraction]
        if not piece.is_contraction or not products:
            return True
        is_softmax = sum(bool(it.fold) and it.depth * it.points == piece.points for it in members) > 1
        return len(products) == 1 and is_softmax and products[0].tensor not in net.readers(tensor)

    def _closed(self, result: Buffer, body: Body) -> tuple[PrimFunc, list[Buffer], list[Var]]:
        """A function of `body`, with sizes and buffers of its own."""
        own = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Alloc)}
        inputs = [it for it in buffers_used(body) if it not in own and it is not result]
        shapes = [extent for tensor in (*inputs, result) for extent in tensor.shape]
        used = [it for it in variables(*shapes, *expressions(body)) if it in self._net.sizes.sizes]
        sizes = [var for var in used if var not in shapes]
        fresh = {var: var.fresh() for var in used}
        rewriter = Rewriter(fresh)
        rewriter.buffers |= {it: replace(it, shape=rewriter.exprs(it.shape)) for it in (*inputs, result)}
        params: tuple[Buffer | Var, ...] = (
            *(rewriter.buffers[it] for it in inputs),
            *(fresh[it] for it in sizes),
            rewriter.buffers[result],
        )
        attrs = with_attr(with_attr(_bounds_of(used, sizes, self._bounds), FUSED, True), "tirx.noalias", True)
        return PrimFunc("", params, rewriter.body(body), attrs, private=True, span=result.span), inputs, sizes


def _bounds_of(used: Iterable[Var], scalars: Iterable[Var], graph: Attrs) -> Attrs:
    """The graph's upper bounds for the `used` sizes. Only a shape says that one is not negative."""
    declared, names = dict(graph).get("tir_var_upper_bound"), {var.name for var in used}
    known = declared if isinstance(declared, Mapping) else {}
    attrs = with_attr((), "tir_var_upper_bound", {it: known[it] for it in known if it in names} or None)
    return with_attr(attrs, "tir_var_lower_bound", {var.name: 0 for var in scalars} or None)
