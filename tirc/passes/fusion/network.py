"""The formulas of a run of calls, and which of them read which tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirc.arith import Facts, Linear
from tirc.ir import Buffer, Expr, Load
from tirc.ir.walk import variables
from tirc.passes.fusion.formulas import Formula, Piece, index_of


class Relayout:
    """A new tensor for a whole formula, with the dimensions `place`."""

    def __init__(self, piece: Piece, place: Sequence[Linear]) -> None:
        self._piece, self._place, old = piece, place, piece.tensor
        self._kept = kept = {index: at for at, index in enumerate(piece.place)}
        extents = {Linear.of(var): index_of(it, piece.sizes) for var, it in piece.extents.items()}
        shape = tuple(old.shape[kept[it]] if it in kept else extents[it] for it in place)
        self.tensor = replace(old, shape=shape)

    def applied(self, reader: Piece) -> Piece:
        """`reader` as it reads the new tensor."""
        piece, kept = self._piece, self._kept

        def moved(load: Load) -> Expr:
            if load.buffer is not piece.tensor:
                return load
            point = piece.solve(map(reader.facts.index, load.indices), reader.facts)
            digits = {Linear.of(var): index_of(it, reader.facts) for var, it in point.items()}
            indices = (load.indices[kept[it]] if it in kept else digits[it] for it in self._place)
            return load.on(self.tensor, tuple(indices))

        return reader.with_loads(moved)


class Network:
    """A tensor without a formula is an input."""

    def __init__(self, sizes: Facts) -> None:
        self.sizes = sizes
        self.formulas: dict[Buffer, Formula] = {}
        #: The tensors that the rest of the graph needs, laid out as it declares them.
        self.pinned: set[Buffer] = set()
        #: The tensors that are known before the first call of the graph.
        self.constants: set[Buffer] = set()
        self._readers: dict[Buffer, dict[Buffer, None]] = {}

    def define(self, tensor: Buffer, formula: Formula) -> None:
        for source in self.sources(tensor):
            del self._readers[source][tensor]
        self.formulas[tensor] = formula
        for source in self.sources(tensor):
            self._readers.setdefault(source, {})[tensor] = None

    def redefine(self, tensor: Buffer, formula: Formula) -> None:
        """Also drops the formulas that only the old one needed."""
        sources = self.sources(tensor)
        self.define(tensor, formula)
        for source in sources:
            self.release(source)

    def spread_constants(self) -> None:
        """A formula of constants is one too, unless it depends on a size."""
        for tensor in self.in_order():
            exprs = (expr for piece in self.formulas[tensor] for expr in piece.exprs)
            is_fixed = self.sizes.sizes.isdisjoint(variables(*tensor.shape, *exprs))
            if is_fixed and self.constants.issuperset(self.sources(tensor)):
                self.constants.add(tensor)

    def release(self, tensor: Buffer) -> None:
        """Drops a formula if nothing needs it."""
        if tensor in self.formulas and tensor not in self.pinned and not self._readers.get(tensor):
            self.redefine(tensor, ())
            del self.formulas[tensor]

    def relay(self, piece: Piece, place: Sequence[Linear]) -> Piece:
        """Stores a whole formula in a new tensor. Each index of `place` is one of the piece's, or a loop."""
        layout = Relayout(piece, place)
        self.define(layout.tensor, (replace(piece, tensor=layout.tensor, place=tuple(place)),))
        for reader in self.readers(piece.tensor):
            self.define(reader, tuple(map(layout.applied, self.formulas[reader])))
        self.release(piece.tensor)
        return self.formulas[layout.tensor][0]

    def sources(self, tensor: Buffer) -> list[Buffer]:
        pieces = self.formulas.get(tensor, ())
        return list(dict.fromkeys(load.buffer for piece in pieces for load in piece.loads))

    def readers(self, tensor: Buffer) -> list[Buffer]:
        return list(self._readers.get(tensor, ()))

    def whole(self, tensor: Buffer) -> Piece | None:
        """A formula's only piece."""
        formula = self.formulas.get(tensor, ())
        return formula[0] if len(formula) == 1 else None

    def reading(self, tensor: Buffer) -> list[Piece]:
        """The pieces of its readers."""
        return [piece for reader in self.readers(tensor) for piece in self.formulas[reader]]

    def only_reader(self, tensor: Buffer) -> Piece | None:
        """Its reader, if it has just one, of one piece."""
        readers = self._readers.get(tensor, {})
        return self.whole(next(iter(readers))) if len(readers) == 1 else None

    def is_private(self, tensor: Buffer, reader: Buffer) -> bool:
        """Whether `reader` is all that needs the formula of `tensor`, and is computed as often."""
        return (
            tensor in self.formulas
            and tensor not in self.pinned
            and self._readers.get(tensor, {}).keys() == {reader}
            and (tensor in self.constants) == (reader in self.constants)
        )

    def in_order(self) -> list[Buffer]:
        """The tensors with a formula, each after its sources."""
        done: dict[Buffer, None] = {}

        def visit(tensor: Buffer) -> None:
            if tensor in self.formulas and tensor not in done:
                for source in self.sources(tensor):
                    visit(source)
                done[tensor] = None

        for tensor in self.formulas:
            visit(tensor)
        return list(done)
