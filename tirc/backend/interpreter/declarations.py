"""Translating what brings a name into scope: parameters, lets, allocations, views and windows."""

from __future__ import annotations

from typing import NoReturn

from tirc.analysis.arenas import seats
from tirc.backend.interpreter.buffers import Facts, Geometry, Listed, Stored, Window
from tirc.backend.interpreter.expressions import Expressions, typed
from tirc.backend.interpreter.memory import allocate, seated
from tirc.backend.interpreter.operators import exactly, weighted_sum
from tirc.backend.interpreter.source import Code, Source, compose, literal, tuple_of
from tirc.backend.shim import Externs
from tirc.errors import TircError
from tirc.ir import HANDLE, Buffer, BufferUse, Data, Expr, Let, Load, Match, PrimFunc, Var, View
from tirc.ir.walk import expressions, statements


class Declarations(Expressions):
    def __init__(self, source: Source, externs: Externs, func: PrimFunc) -> None:
        super().__init__(source, externs)
        self.func = func
        #: Inside a thread block, the dict of its shared memory, and the block indices bound within it.
        self.shared: Code | None = None
        self.block_indices: tuple[Code, ...] = ()
        self._seats = seats(func)
        uses = [expr for expr in expressions(func.body) if isinstance(expr, BufferUse)]
        self._pointed_to = {use.buffer for use in uses if not isinstance(use, Load)}
        self._pointed_to |= {stmt.source.buffer for stmt in statements(func.body) if isinstance(stmt, Match)}

    def parameters(self, checked: bool) -> list[str]:
        """Declares the parameters and then the sizes. Those of the entry are `checked` in full."""
        func, source = self.func, self.source
        names = {param: source.name() for param in (*func.params, *func.sizes)}
        for param, name in names.items():
            if isinstance(param, Var):
                unsure = not checked and param in func.params
                self.variables[param] = typed(Code(name, unsure=unsure), param.dtype)
        for buffer in func.buffers:
            geometry, facts = self._geometry(buffer), Facts()
            if checked:
                facts = self._whole_storage(buffer, geometry) if buffer.offset is None else facts
                facts = facts._replace(argument=True)
            self.buffers[buffer] = Stored.over(source, buffer, geometry, Code(names[buffer]), facts, checked)
        return list(names.values())

    def let(self, stmt: Let) -> None:
        var, value = stmt.var, stmt.value
        if var.exact and value.exact:
            self.variables[var] = self.source.hold(self.value(value, exact=True))
            self.abbreviations[var] = self.source.hold_if_used(lambda: self.value(value))
        else:
            self.variables[var] = self.source.hold(self.value(value))
        if var.dtype is HANDLE:
            self.pointers[var] = value

    def alloc(self, buffer: Buffer) -> None:
        source, geometry = self.source, self._geometry(buffer)
        listed = None if buffer in self._pointed_to else Listed.empty(buffer, geometry)
        fresh = listed or source.call(allocate, source.constant(buffer), *geometry.operands)
        if self.shared is not None and buffer.scope.partition(".")[0] == "shared":
            key = source.hold(tuple_of([source.constant(buffer), *geometry.operands, *self.block_indices]))
            source.line(f"if {key} not in {self.shared}: {self.shared}[{key}] = {fresh}")
            fresh = compose(f"{self.shared}[{key}]")
        if listed:
            self.buffers[buffer] = Listed(source, buffer, geometry, source.hold(fresh), Facts())
        else:
            facts = self._whole_storage(buffer, geometry)
            self.buffers[buffer] = Stored.over(source, buffer, geometry, fresh, facts, fits=True)

    def view(self, stmt: View) -> None:
        source, data = self.source, stmt.data
        pointer = source.hold(source.known(self.value(data), "a pointer", stmt.span))
        facts = self.buffers[data.buffer].facts if isinstance(data, Data) else Facts()
        geometry = self._geometry(stmt.buffer)
        if stmt.buffer in self._seats:
            own = source.call(seated, pointer, source.constant(stmt.buffer), *geometry.operands)
            pointer, facts = source.hold(own), Facts(at_start=True)
        self.buffers[stmt.buffer] = Stored.over(source, stmt.buffer, geometry, pointer, facts, fits=False)

    def window(self, stmt: Match) -> None:
        source, buffer, whole = self.source, stmt.buffer, self.buffers[stmt.source.buffer]
        starts: list[Code] = []
        extents: list[Code] = []
        for start, stop in stmt.source.ranges:
            starts.append(source.hold(self.index(start)))
            extents.append(
                literal(1) if stop is None else source.hold(exactly("-", self.index(stop), starts[-1]))
            )
        distance = weighted_sum(source, starts, whole.geometry.strides, source.mark)
        distance = source.hold(exactly("+", distance, whole.geometry.offset))
        dropped = len(starts) - len(buffer.shape)
        shape, strides = extents[dropped:], whole.geometry.strides[dropped:]
        claims = [(f"dimension {axis}", expr, shape[axis]) for axis, expr in enumerate(buffer.shape)]
        claims += [(f"stride {axis}", expr, strides[axis]) for axis, expr in enumerate(buffer.strides)]
        if buffer.offset is None:
            pointer = source.hold(whole.moved(exactly("*", distance, literal(buffer.dtype.bytes))))
            offset = literal(0)
        else:  # it counts from the data of its source
            pointer, offset = whole.pointer, distance
            claims.append(("the offset", buffer.offset, distance))
        for _, expr, actual in claims:
            if isinstance(expr, Var) and expr in stmt.binds:
                self.variables.setdefault(expr, actual)
        for what, expr, actual in claims:
            self._agree(stmt, what, expr, actual)
        geometry, facts = Geometry(shape, strides, offset), Facts(argument=whole.facts.argument)
        self.buffers[buffer] = Window(source, buffer, geometry, pointer, facts, whole, starts)

    def _agree(self, stmt: Match, what: str, expr: Expr, actual: Code) -> None:
        declared = self.source.hold(self.index(expr))
        if declared.text != actual.text:
            failure = self.source.call(_disagree, self.source.constant((stmt, what)), declared, actual)
            self.source.line(f"if {declared} != {actual}: {failure}")

    def _geometry(self, buffer: Buffer) -> Geometry:
        shape, strides = [[self.index(expr) for expr in part] for part in (buffer.shape, buffer.strides)]
        offset = literal(0) if buffer.offset is None else self.index(buffer.offset)
        return Geometry.of(self.source, shape, strides, offset)

    @staticmethod
    def _whole_storage(buffer: Buffer, geometry: Geometry) -> Facts:
        lanes = geometry.lanes(buffer)
        return Facts(at_start=True, size=None if lanes is None else lanes * buffer.dtype.scalar.bytes)


def _disagree(place: tuple[Match, str], declared: int, actual: int) -> NoReturn:
    stmt, what = place
    window = f"the window on {stmt.source.buffer.name} has {actual}"
    raise TircError(f"{what} of {stmt.buffer.name} is declared as {declared}, but {window}", stmt.span)
