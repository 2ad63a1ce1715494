"""What an intrinsic asks of the buffers that it is given: scope, strides, alignment and no aliasing.

An implementation that hands a pointer on, and not a stride, is taken to count on that stride being
the dense one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import Final

from tirc.analysis.access import Accesses
from tirc.analysis.layout import offset_multiple, strides_of
from tirc.analysis.wmma import starts_fragment
from tirc.arith import ONE, Facts, Linear, Test, to_expr
from tirc.arith.linear import junction
from tirc.arith.sets import proves
from tirc.errors import note
from tirc.ir import AccessPtr, Buffer, Expr, Load, Match, PrimFunc, Store, Var, wmma
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import expressions, is_pointer, statements, subexprs, variables
from tirc.schedule.intrinsics.library import Intrinsic
from tirc.schedule.intrinsics.matching import Found, Operand
from tirc.schedule.intrinsics.tile import Mismatch

#: Of a buffer that does not state its own.
DEFAULT_ALIGN: Final = 64


def is_pointed_to(func: PrimFunc, param: Buffer) -> bool:
    return any(is_pointer(it) and it.buffer is param for it in expressions(func.body))


def is_addressed_by_element(func: PrimFunc, param: Buffer) -> bool:
    """Whether `func` would work on the same elements in any other arrangement of dimensions."""
    uses: list[Load | Store] = [it for it in expressions(func.body) if isinstance(it, Load)]
    uses += [it for it in statements(func.body) if isinstance(it, Store)]
    windows = [it.source.buffer for it in statements(func.body) if isinstance(it, Match)]
    own = [use for use in uses if use.buffer is param]
    return param not in windows and all(index.dtype.lanes == 1 for use in own for index in use.indices)


class _WithoutExtents(Rewriter):
    def expr(self, expr: Expr) -> Expr:
        return self.expr(expr.offset) if isinstance(expr, AccessPtr) else self.operands(expr)


def told_variables(impl: PrimFunc) -> dict[Var, None]:
    """Those that it uses. A pointer's extent is only a promise, which tells a kernel nothing."""
    return variables(*(_WithoutExtents().expr(it) for stmt in statements(impl.body) for it in stmt.exprs))


class Demands:
    """The demands of `intrinsic` on the operands of one match, at a place with `facts`."""

    def __init__(self, intrinsic: Intrinsic, found: Found, accesses: Accesses, facts: Facts) -> None:
        self.intrinsic, self.found, self.facts = intrinsic, found, facts
        self.places = accesses.places
        self._temporaries = accesses.declarations
        self._told = told_variables(intrinsic.impl)
        #: The strides of each operand, and the value of each variable among the implementation's.
        self.strides = {it.param: self._strides(it) for it in found.operands}
        self._bound: dict[Var, Expr] = {}
        stated: list[Var] = []
        for operand in found.operands:
            own = intrinsic.implemented(operand.param).strides
            for stride, actual in zip(own, self.strides[operand.param], strict=False):
                stated += variables(stride)
                if isinstance(stride, Var):
                    self._bound.setdefault(stride, to_expr(actual, facts))
        self._free = {var for var in self._bound if stated.count(var) == 1}

    def _strides(self, operand: Operand) -> list[Linear]:
        outer = strides_of(self.places[operand.buffer].frame)
        own = [self.facts.index(it) for it in outer[len(outer) - len(operand.origin) :]]
        return [Linear.sum(a * b for a, b in zip(own, step, strict=True)) for step in operand.steps]

    def wanted_strides(self, operand: Operand) -> list[Linear | None]:
        """For each dimension, the stride that it must have, if any."""
        impl, param = self.intrinsic.impl, self.intrinsic.implemented(operand.param)
        is_raw, dense = is_pointed_to(impl, param), ONE
        wanted: list[Linear | None] = []
        for number in reversed(range(len(param.shape))):
            own = param.strides[number] if param.strides else None
            described = operand.param.strides[number] if operand.param.strides else None
            if operand.shape[number] == 1:
                wanted.append(None)
                continue
            if own is not None and own not in self._free:
                wanted.append(self.facts.index(substitute(own, self._bound)))
            elif described is not None and not variables(described):
                wanted.append(self.facts.index(described))
            else:
                wanted.append(dense if is_raw and own not in self._told else None)
            dense = self.strides[operand.param][number] * operand.shape[number]
        return wanted[::-1]

    def unmet(self, written: frozenset[Buffer]) -> Iterator[Mismatch]:
        """`written` are the description's outputs."""
        for operand in self.found.operands:
            checks = self._scope, self._spacing, self._alignment, self._fragment
            if miss := next(filter(None, (check(operand) for check in checks)), None):
                yield miss
        yield from self._aliases(written)

    def _miss(self, operand: Operand, reason: str, ours: str, theirs: str, hint: str) -> Mismatch:
        param = self.intrinsic.implemented(operand.param)
        notes = note(ours, operand.load.span), note(theirs, param.span)
        return Mismatch(reason, *notes, hint=hint, buffer=operand.buffer)

    def _scope(self, operand: Operand) -> Mismatch | None:
        name, have, want = operand.buffer.name, operand.buffer.scope, operand.param.scope
        if have == want:
            return None
        ours, theirs = f"{name} is in {have}", f"the intrinsic's {operand.param.name} is in {want}"
        hint = f'stage it in "{want}" with cache_read or cache_write'
        return self._miss(operand, f"{name} is in the wrong scope", ours, theirs, hint)

    def _spacing(self, operand: Operand) -> Mismatch | None:
        name, param = operand.buffer.name, self.intrinsic.implemented(operand.param)
        hint = f"lay {name} out tile by tile, with transform_layout or in a copy from reindex_cache_read"
        pairs = list(enumerate(zip(self.strides[operand.param], self.wanted_strides(operand), strict=True)))
        for number, (have, want) in pairs[::-1]:
            if want is not None and have != want:
                ours = f"along that dimension, {name} has the stride {have}"
                theirs = f"dimension {number} of the intrinsic's {param.name} needs the stride {want}"
                return self._miss(operand, f"{name} has the wrong strides", ours, theirs, hint)
        if not operand.is_window and not is_addressed_by_element(self.intrinsic.impl, param):
            ours = f"the tile is not in the last dimensions of {name}"
            theirs = "the intrinsic takes it by rows"
            return self._miss(operand, f"{name} has the wrong layout", ours, theirs, hint)
        return None

    def _alignment(self, operand: Operand) -> Mismatch | None:
        name, facts, place = operand.buffer.name, self.facts, self.places[operand.buffer]
        storage, width = place.storage, operand.buffer.dtype.bytes
        first = place.byte_offset(place.indices(map(facts.index, operand.origin)), facts)
        hint = f"give {name} an aligned copy with reindex_cache_read or reindex_cache_write"
        for param in (self.intrinsic.implemented(operand.param), operand.param):
            have, multiple = storage.align or DEFAULT_ALIGN, offset_multiple(param)
            if (param.align or 1) > have and storage not in self._temporaries:
                ours = f"{storage.name} is aligned to {have} bytes"
                theirs = f"the intrinsic's {param.name} needs {param.align}"
                hint = f"declare {storage.name} with align={param.align}, or stage it in a cache"
                return self._miss(operand, f"{name} is not aligned", ours, theirs, hint)
            is_promised = storage.offset is None or (storage.offset_factor or 1) % multiple == 0
            start = first if is_promised else first + facts.index(storage.offset or operand.origin[0]) * width
            if multiple > 1 and not proves(facts, Test(facts.modulo(start, multiple * width), "==")):
                ours = f"the tile starts at element {facts.divide(start, width)} of {storage.name}"
                theirs = f"the intrinsic's {param.name} starts at a multiple of {multiple}"
                return self._miss(operand, f"{name} has the wrong offset", ours, theirs, hint)
        return None

    def _fragment(self, operand: Operand) -> Mismatch | None:
        buffer, param = operand.buffer, self.intrinsic.implemented(operand.param)
        calls = filter(None, map(wmma.wmma_call, statements(self.intrinsic.impl.body)))
        if not any(pointer.buffer is param for call in calls for pointer, _ in wmma.fragments(call)):
            return None
        origin, shape = ([*map(self.facts.index, part)] for part in (operand.origin, buffer.shape))
        is_dense = self.places[buffer].frame is buffer and not buffer.strides and buffer.offset is None
        if is_dense and operand.is_window and starts_fragment(origin, shape, self.facts):
            return None
        ours = f"this tile is not one of the 16x16 tiles that {buffer.name} is made of"
        hint = "stage it with reindex_cache_read or reindex_cache_write, with the tile's axes last"
        return self._miss(
            operand, f"{buffer.name} holds no fragment there", ours, "the intrinsic takes one", hint
        )

    def _aliases(self, written: frozenset[Buffer]) -> Iterator[Mismatch]:
        operands = self.found.operands
        for output, other in permutations(operands, 2):
            if output.param in written and self._may_overlap(output, other):
                yield Mismatch(
                    f"{other.buffer.name} may overlap the output, but the intrinsic takes the two apart",
                    note(f"this is the intrinsic's {other.param.name}", other.load.span),
                    note(f"and this its {output.param.name}", output.load.span),
                    note("which it writes", output.param.span),
                    hint="give the input a copy of its own",
                    buffer=other.buffer,
                )
        outputs = [self.places[it.buffer].storage for it in operands if it.param in written]
        origins = [start for it in operands for start in it.origin]
        for load in subexprs(*self.found.scalars.values(), *origins):
            if isinstance(load, Load) and self.places[load.buffer].storage in outputs:
                yield Mismatch(
                    "the tile may change a value that the intrinsic takes once",
                    note("it is read here", load.span),
                )

    def _may_overlap(self, a: Operand, b: Operand) -> bool:
        if a.buffer is not b.buffer:
            return self.places[a.buffer].storage is self.places[b.buffer].storage
        gaps = [
            Test(self.facts.index(later) - self.facts.index(start) - extent)
            for low, high in ((a, b), (b, a))
            for start, extent, later in zip(low.origin, low.extents, high.origin, strict=True)
        ]
        return any(gap.form.volatile for gap in gaps) or not proves(self.facts, junction("or", gaps))
