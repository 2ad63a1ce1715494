"""A cache, the code that uses it in place of its source, and the loop nests that copy between the two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.access import Access
from tirc.analysis.footprint import Comb, is_plain
from tirc.analysis.pairs import Touch
from tirc.analysis.regions import packed, spanning, typical
from tirc.arith import ZERO, Facts, Linear, to_condition, to_expr
from tirc.arith.simplify import simplify_index
from tirc.errors import TircError, note
from tirc.ir import (
    AccessPtr,
    Axis,
    Block,
    Buffer,
    BufferUse,
    Data,
    Expr,
    For,
    Load,
    Match,
    Range,
    Region,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import TRUE, all_of, binary, cast, integer
from tirc.ir.rewrite import keep, update
from tirc.ir.walk import expressions, is_pointer, statements
from tirc.schedule.buffers import Indices, Rescoper, copy_name, scoped_name
from tirc.schedule.iteration import nest, within
from tirc.schedule.staging.coverage import touched


class Channel:
    """A `cache` of `source`. A *point* names an element of both: here, by the indices that it has in each.

    `points` is a buffer with one element for each point, through which uses of the cache are analysed.
    """

    def __init__(self, source: Buffer, cache: Buffer, name: str, points: Buffer | None = None) -> None:
        self.source: Final = source
        self.cache: Final = cache
        self.name: Final = name  # of the blocks that copy
        self.points: Final = points or cache

    @staticmethod
    def into(scope: str, source: Buffer, users: Sequence[Stmt]) -> Channel:
        """A cache with the shape of `source`, and with its strides if one of `users` may rely on them."""
        has_window = any(isinstance(it, Match) and it.source.buffer is source for it in statements(users))
        exposed = has_window or any(is_pointer(it) and it.buffer is source for it in expressions(users))
        cache = replace(source, name=scoped_name(source, scope), scope=scope, offset=None, offset_factor=0)
        return Channel(source, cache if exposed else replace(cache, strides=()), copy_name(source, scope))

    def in_source(self, point: Indices) -> Indices:
        return point

    def in_cache(self, point: Indices) -> Indices:
        return point

    def redirect(self, stmt: Stmt, *, stores: bool, as_points: bool = False) -> Stmt:
        """`stmt` with its reads, and perhaps its `stores`, in the cache, or else in `points`."""
        return _Redirector(self.source, self.cache, stores).parts(stmt)

    def axis_name(self, number: int) -> str:
        return f"v{number}"

    def sweep(self, accesses: Sequence[Access], entry: Facts) -> tuple[list[For], Indices]:
        """Loops, and a point in them, that reach all that `accesses` touch in the code after `entry`."""
        loops, point = [], []
        for number, extent in enumerate(self.points.shape):
            comb = _side(accesses, self.points, number, entry)
            var = Var(f"ax{number}", extent.dtype)
            loops.append(For(var, integer(0, var.dtype), to_expr(comb.count, entry, var.dtype), ()))
            inside = entry.declare(var, ZERO, comb.count - 1)
            point.append(to_expr(comb.at(Linear.of(var), inside), inside, var.dtype))
        return loops, tuple(point)


class _Redirector(Rescoper):
    def __init__(self, old: Buffer, new: Buffer, stores: bool) -> None:
        super().__init__(old, new)
        self.stores = stores

    def header(self, stmt: Stmt) -> Stmt:
        new = super().header(stmt)
        if (
            isinstance(stmt, Match)
            and stmt.source.buffer is self.old
            and self.old.offset is not None
            and stmt.buffer.offset not in (None, *stmt.binds)
        ):
            raise self._tied_to_offset(stmt)
        if self.stores:
            return new
        if isinstance(new, Store) and new.buffer is self.new:
            return replace(new, buffer=self.old)
        if isinstance(new, Block) and new.writes:
            writes = [it._replace(buffer=self.old) if it.buffer is self.new else it for it in new.writes]
            return update(new, writes=keep(new.writes, writes))
        return new

    def expr(self, expr: Expr) -> Expr:
        new = self.operands(expr)
        if isinstance(expr, BufferUse) and expr.buffer is self.old and self.old.offset is not None:
            if isinstance(new, AccessPtr) and new.element.bytes == self.old.dtype.bytes:
                offset = simplify_index(binary("-", new.offset, self.old.offset), Facts())
                return new.on(self.new, (offset, new.extent))
            if isinstance(new, AccessPtr) or (isinstance(new, Data) and not new.whole):
                raise self._tied_to_offset(expr)
        return new

    def _tied_to_offset(self, node: Stmt | Expr) -> TircError:
        return TircError(
            f"a cache cannot stand in for {self.old.name}, whose offset the program relies on",
            notes=[note(f"this counts from {self.old.name}.data", node.span)],
            hint="reach it through a T.match_buffer window with an offset_factor",
        )


def _side(accesses: Sequence[Access], buffer: Buffer, dimension: int, entry: Facts) -> Comb:
    """Indices that hold what `accesses` touch in one run of the code after `entry`. They may overhang."""
    extent = entry.index(buffer.shape[dimension])
    whole = spanning(ZERO, extent)
    if not accesses or any(access.place.frame is not buffer for access in accesses):
        return whole
    comb = packed([(access.facts, access.indices[dimension]) for access in accesses], entry)
    if entry.scope <= entry.sizes:  # outside all loops a copy has no gaps, so that compute_at can place it
        first, last = comb.base, comb.last
        first, last = entry.extreme("max", first, ZERO), entry.extreme("min", last, extent - 1)
        comb = spanning(first, entry.extreme("max", last - first + 1, ZERO))
    is_smaller = typical(comb.count, entry) < typical(extent, entry)
    return comb if is_smaller and is_plain(comb.base) and is_plain(comb.count) else whole


class Copy:
    """A nest over at least the points that `accesses` touch in the code after `entry`."""

    def __init__(self, channel: Channel, accesses: Sequence[Access], entry: Facts) -> None:
        self.channel, self.accesses, self.entry = channel, accesses, entry
        self.loops, self.point = channel.sweep(accesses, entry)
        self.facts = within(entry, self.loops)
        self.guards: list[Expr] = []
        self.within(self.point, channel.points.shape)

    def within(self, indices: Indices, shape: Indices) -> None:
        """Leaves out the points at which `indices` are not in `shape`."""
        for index, extent in zip(indices, shape, strict=True):
            for condition in (binary("<=", 0, index), binary("<", index, extent)):
                self._guard(to_condition(self.facts.reduce(self.facts.formula(condition)), self.facts))

    def make_exact(self) -> bool:
        """Leaves out just the points that are not touched. False, with no change, if they are not known."""
        if any(access.place.frame is not self.channel.points for access in self.accesses):
            return False
        point = Touch(self.facts, tuple(map(self.facts.index, self.point)))
        if (condition := touched(self.accesses, point, self.entry)) is not None:
            self._guard(to_condition(condition, self.facts))
        return condition is not None

    def _guard(self, condition: Expr) -> None:
        if condition != TRUE:
            self.guards.append(condition)
            self.facts = self.facts.assume(condition)

    def build(self, name: str, like: Stmt, *, inward: bool) -> Stmt:
        """The nest that copies into the cache or out of it. It takes its span from `like`."""
        channel, span = self.channel, like.span
        axes = tuple(
            Axis(
                Var(channel.axis_name(n), extent.dtype),
                "spatial",
                integer(0, extent.dtype),
                extent,
                cast(value, extent.dtype),
            )
            for n, (extent, value) in enumerate(zip(channel.points.shape, self.point, strict=True))
        )
        point = tuple(axis.var for axis in axes)
        ends = (channel.source, channel.in_source(point)), (channel.cache, channel.in_cache(point))
        read, written = ends if inward else ends[::-1]
        reads, writes = ((Region(buffer, tuple(map(Range, at)), span),) for buffer, at in (read, written))
        store = Store(*written, Load(*read, None, span), span=span)
        where = all_of(self.guards) if self.guards else None
        block = Block(name, axes, (store,), where, reads, writes, span=span)
        return nest([replace(loop, span=span) for loop in self.loops], (block,))
