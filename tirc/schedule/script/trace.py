"""Writing the steps that a schedule took as a `.sched` file, which replays to the same program."""

from __future__ import annotations

import json
import math
from itertools import count

from tirc.errors import TircError
from tirc.ir import Block, Expr, PrimFunc
from tirc.ir.printer import to_text
from tirc.schedule.index_map import IndexMap
from tirc.schedule.state import Applied, BlockRef, LoopRef, Schedule
from tirc.schedule.tree import Cursor, cursors, only


def trace_text(sch: Schedule) -> str:
    """One line for each step. A loop or a block that no step returned gets a line that looks it up."""
    writer = _Writer(names_functions=len(sch.module.functions) > 1)
    for applied in sch.trace:
        writer.step(applied)
    return "".join(f"{line}\n" for line in writer.lines)


class _Writer:
    def __init__(self, *, names_functions: bool) -> None:
        self.lines: list[str] = []
        self._names_functions = names_functions
        self._names: dict[object, str] = {}
        self._numbers = count()
        self._working_on: str | None = None

    def step(self, applied: Applied) -> None:
        func = applied.func
        looks_elsewhere = (
            applied.name == "work_on"
            or "func_name" in applied.keywords
            or (applied.name == "get_sblock" and len(applied.args) > 1)
        )
        if self._names_functions and self._working_on != func.name and not looks_elsewhere:
            self.lines.append(f"sch.work_on({self._value(func.name, func)})")
            self._working_on = func.name
        arguments = [self._value(value, func) for value in applied.args]
        arguments += [f"{name}={self._value(value, func)}" for name, value in applied.keywords.items()]
        self._assign(applied.result, f"sch.{applied.name}({', '.join(arguments)})")
        if applied.name == "work_on":
            self._working_on = None

    def _assign(self, result: object, call: str) -> None:
        if isinstance(result, list | tuple) and result:
            call = f"{', '.join(map(self._bind, result))}{',' * (len(result) == 1)} = {call}"
        elif isinstance(result, LoopRef | BlockRef | int):
            call = f"{self._bind(result)} = {call}"
        self.lines.append(call)

    def _bind(self, value: object) -> str:
        letter = "l" if isinstance(value, LoopRef) else "b" if isinstance(value, BlockRef) else "v"
        self._names[_key(value)] = name = f"{letter}{next(self._numbers)}"
        return name

    def _value(self, value: object, func: PrimFunc) -> str:
        match value:
            case LoopRef() | BlockRef():
                if _key(value) not in self._names:
                    self._assign(value, self._lookup(value, func))
                return self._names[_key(value)]
            case str():
                return json.dumps(value, ensure_ascii=False)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case list() | tuple():
                items = ", ".join([self._value(item, func) for item in value])
                return f"({items})" if isinstance(value, tuple) and len(value) > 1 else f"[{items}]"
            case dict():
                pairs = [f"{self._value(key, func)}: {self._value(it, func)}" for key, it in value.items()]
                return f"{{{', '.join(pairs)}}}"
            case IndexMap():
                parameters = value.parameters(value.counts[-1] if value.counts else len(value.names))
                results = ", ".join(map(to_text, value(parameters)))
                return f"lambda {', '.join(it.name for it in parameters)}: [{results}]"
            case Expr():
                return to_text(value)
        return repr(value)

    def _lookup(self, ref: LoopRef | BlockRef, func: PrimFunc) -> str:
        """An expression that finds `ref` in `func`."""
        if isinstance(ref, BlockRef) and ref.identity is None:
            return 'sch.get_sblock("root")'
        blocks = only(Block, cursors(func))
        for cursor in blocks:
            loops = [LoopRef(loop.stmt.var) for loop in cursor.loops]
            if ref in loops:
                return f"sch.get_loops({self._value(BlockRef.of(cursor.stmt), func)})[{loops.index(ref)}]"
            if ref == BlockRef.of(cursor.stmt):
                return self._find_block(cursor, blocks, func)
        span = ref.var.span if isinstance(ref, LoopRef) else None
        raise TircError("a schedule file cannot name a loop that is around no block", span)

    def _find_block(self, cursor: Cursor[Block], blocks: list[Cursor[Block]], func: PrimFunc) -> str:
        name = cursor.stmt.name
        if name != "root" and sum(other.stmt.name == name for other in blocks) == 1:
            return f"sch.get_sblock({self._value(name, func)})"
        scope = cursor.scope
        parent = (
            '"root"'
            if scope is None or scope.stmt.name == "root"
            else self._value(BlockRef.of(scope.stmt), func)
        )
        return f"sch.get_child_blocks({parent})[{[it for it in blocks if it.scope is scope].index(cursor)}]"


def _key(value: object) -> object:
    """The roots of two functions are equal as references, but need a name each."""
    return (value, value.func) if isinstance(value, BlockRef) else value
