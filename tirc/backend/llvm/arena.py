"""Temporaries in memory that the caller supplies, for code that may not call an allocator.

A function is lent a *region*: an address that is a multiple of `ALIGN`, and a number of bytes. Its
temporaries are stacked from the bottom. What is left it lends to each function that it calls, and in equal
shares to the workers of a parallel loop. A temporary that an extern kernel may use after its scope is
*kept*: it has a place of its own at the top, and so has any call or loop that keeps one.

While the code is emitted, the same steps are taken on upper bounds, which gives the function's `Need` in
terms of its sizes. The code still checks each step, so a need that depends on data is safe too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, NamedTuple

from tirc.analysis.access import storage_bytes
from tirc.arith import Facts, Linear, to_expr
from tirc.backend.llvm.emit import I8, I64, PTR, VOID, Value, struct_type
from tirc.errors import Diagnostic, Span, TircError
from tirc.ir import INT64, Buffer, Expr
from tirc.ir.build import widen

if TYPE_CHECKING:
    from tirc.backend.llvm.expressions import Expressions

ALIGN: Final = 64
REGION: Final = struct_type(PTR, I64)
TOO_SMALL: Final = Diagnostic("error", "the arena is too small")

#: A bound this large comes from the range of a type, and says nothing about the program.
_NO_BOUND: Final = 1 << 31
_NOTHING: Final = Linear(0)


class Need(NamedTuple):
    bytes: Expr
    keeps: bool
    #: Whether it takes more than `bytes`, by an amount that its sizes do not decide.
    is_open: bool


class _Top(NamedTuple):
    """The bytes that the temporaries in scope take, and the most that this can be."""

    used: Value
    most: Linear


def alignment(buffer: Buffer) -> int:
    """Of a temporary or a constant: a power of two."""
    return max(ALIGN, 1 << ((buffer.align or 1) - 1).bit_length())


def describe(place: Value, start: Value, size: Value) -> None:
    """Fills in the `REGION` at `place`."""
    for field, value in enumerate((start, size)):
        start.fn.store(value, start.fn.gep(REGION, place, 0, field))


class Arena:
    """What one function does with its region. That of worker k lies k times its size past the first."""

    def __init__(self, frame: Expressions, region: Value, worker: Value, entry: Facts) -> None:
        fn = frame.fn
        self._frame = frame
        self.entry: Final = entry
        self._size = fn.load(I64, fn.gep(REGION, region, 0, 1))
        self._start = fn.gep(I8, fn.load(PTR, region), worker.cast("zext", I64) * self._size)
        self._floor = fn.alloca(I64)  # where the kept pieces begin, of those that were reached
        fn.store(self._size, self._floor)
        self.top = _Top(fn.const(I64, 0), _NOTHING)
        #: For each sum of symbolic terms that the top reaches, the greatest constant beside it.
        self._peaks: dict[Linear, int] = {}
        self._kept: list[Linear] = []
        self._is_open = False

    @property
    def need(self) -> Need:
        peak = _NOTHING
        for terms, constant in self._peaks.items():
            peak = self.entry.extreme("max", peak, terms + constant)
        return Need(self._expr(sum(self._kept, peak)), bool(self._kept), self._is_open)

    def take(self, buffer: Buffer, size: Value, align: int, *, keep: bool) -> Value:
        """The address of a temporary of `size` bytes, as an unsigned number."""
        fn, facts = self._frame.fn, self._frame.facts
        form = storage_bytes(buffer, facts)
        if buffer.offset is not None:
            form += facts.extreme("max", facts.index(buffer.offset), _NOTHING) * buffer.dtype.bytes
        most = self._most(form, *buffer.layout)
        most = None if most is None else _rounded(most) + (align - ALIGN)
        if keep:
            data, _ = self._keep(most, buffer.name, buffer.span)
        else:
            self._reach(most)
            data, room = self._rest()
            taken = (size + (align - 1)) & -ALIGN
            self._frame.fail_if(fn.compare("ugt", size, room) | (taken > room), TOO_SMALL)
            self.top = _Top(self.top.used + taken, self.top.most + (_NOTHING if most is None else most))
        # The bytes may have been another temporary's, whose accesses LLVM takes to be unrelated.
        fn.emit(VOID, 'fence syncscope("singlethread") seq_cst')
        return data if align == ALIGN else fn.gep(I8, data, -data.cast("ptrtoint", I64) & align - 1)

    def lend(self, place: Value, need: Need, shares: int, span: Span | None) -> None:
        """Describes, at `place`, the first of `shares` regions."""
        most = self._most(self._frame.facts.index(need.bytes), need.bytes)
        most = None if most is None else most * shares
        if need.keeps:
            start, size = self._keep(None if need.is_open else most, "a temporary", span)
        else:
            self._is_open |= need.is_open
            self._reach(most)
            start, size = self._rest()
        describe(place, start, size / shares & -ALIGN)

    def _rest(self) -> tuple[Value, Value]:
        fn = self._frame.fn
        return fn.gep(I8, self._start, self.top.used), fn.load(I64, self._floor) - self.top.used

    def _reach(self, more: Linear | None) -> None:
        self._is_open |= more is None
        if more is not None:
            peak = self.top.most + more
            terms = peak - peak.constant
            self._peaks[terms] = max(peak.constant, self._peaks.get(terms, peak.constant))

    def _keep(self, most: Linear | None, name: str, span: Span | None) -> tuple[Value, Value]:
        if most is None:
            raise TircError(
                f"an extern kernel may keep using {name}, but its size has no bound to reserve room for",
                span,
                hint="give it a size that the function's sizes decide, or pass an access pointer",
            )
        frame, fn = self._frame, self._frame.fn
        above = frame.index(self._expr(sum(self._kept, _NOTHING)))
        self._kept.append(_rounded(most))
        depth = frame.index(self._expr(sum(self._kept, _NOTHING)))
        begin, end = (self._size - (distance & -ALIGN) for distance in (depth, above))
        frame.fail_if((depth < 0) | (begin < self.top.used), TOO_SMALL)
        fn.store(fn.load(I64, self._floor).min(begin), self._floor)
        return fn.gep(I8, self._start, begin), end - begin

    def _most(self, form: Linear, *origins: Expr) -> Linear | None:
        """No less than `form` or 0 wherever the current statement runs, in the function's sizes."""
        facts, sizes = self._frame.facts, self.entry.sizes
        if form.value is not None:
            return Linear(max(form.value, 0))
        most = facts.greatest(form, form.vars - sizes)
        if most.volatile or most.vars - sizes or any(map(facts.may_divide_by_zero, origins)):
            most = Linear(facts.upper(form))
        if most != form and max([most.constant, *most.terms.values()]) >= _NO_BOUND - 1:
            return None
        return self.entry.extreme("max", most, _NOTHING)

    def _expr(self, form: Linear) -> Expr:
        return widen(to_expr(form, self.entry, INT64))


def _rounded(most: Linear) -> Linear:
    """No less than the next multiple of `ALIGN`."""
    if all(coefficient % ALIGN == 0 for coefficient in most.terms.values()):
        return most + -most.constant % ALIGN
    return most + (ALIGN - 1)
