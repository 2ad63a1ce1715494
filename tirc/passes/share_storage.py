"""Let temporaries of one scope whose lifetimes do not meet use the same memory.

    a = T.alloc_buffer((32,))             arena = T.alloc_buffer((256,), "uint8", annotations=...)
    b = T.alloc_buffer((32,))             a = T.decl_buffer((32,), data=T.address_of(arena[0]))
    c = T.alloc_buffer((32,))      ->     b = T.decl_buffer((32,), data=T.address_of(arena[128]))
    ... b from a; c from b ...            c = T.decl_buffer((32,), data=T.address_of(arena[0]))

A temporary that shares with nothing stays as it is. One that is declared in a parallel or thread loop
shares only within its iteration. Arenas that are already there are planned afresh.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.analysis.liveness import Lifetime
from tirc.errors import note, suggest
from tirc.ir import Module, PrimFunc
from tirc.ir.printer import printed_names
from tirc.ir.rewrite import with_functions
from tirc.passes.base import Context, Pass
from tirc.passes.planning.plan import Plan, require_fit
from tirc.passes.planning.planner import Planner, Settings
from tirc.passes.planning.seating import ALIGN, count_temporaries, ready, seat, unseat


@dataclass(frozen=True)
class ShareStorage(Pass):
    """Put temporaries whose lifetimes do not meet at overlapping offsets of an arena.

    align: offsets are multiples of this many bytes, or of a buffer's own alignment if that is more.
    threads: how many copies of a parallel loop's temporaries the plan leaves room for.
    native: leave alone what a CPU keeps in registers or on its stack.
    """

    name = "share-storage"
    align: int = ALIGN
    threads: int = 1
    native: bool = False

    def run_module(self, module: Module, context: Context) -> Module:
        Settings(self.align, self.threads).validate()
        if not count_temporaries(module):
            return module
        own = Context() if module.graphs and not isinstance(module.by_name.get("main"), PrimFunc) else context
        planner = self._planner(module, own)  # a graph's sizes and capacities are for pack-tensors
        require_fit(planner.plan, own.capacity)
        for scope in own.capacity:
            if scope not in planner.plan:
                message = f"the capacity of {scope} limits nothing, because no temporary is in that scope"
                context.remark(None, message, hint=suggest(scope, planner.plan))
        for liveness in planner.program.liveness.values():
            for lifetime in liveness.lifetimes.values():
                _explain_pin(lifetime, context)
        free = planner.program.module
        return with_functions(free, [seat(func, planner.arenas[func.name]) for func in free.functions])

    def describe(self, planned: Module, context: Context) -> Plan:
        """The plan of this pass's output, with each buffer under the name that the text gives it."""
        planner = self._planner(planned, context)
        names = {func.name: printed_names(func) for func in planned.functions}
        return {
            scope: own._replace(
                buffers=tuple(it._replace(name=names[it.function][it.buffer]) for it in own.buffers)
            )
            for scope, own in planner.plan.items()
        }

    def _planner(self, module: Module, context: Context) -> Planner:
        settings = Settings(self.align, self.threads, context.sizes, context.capacity, self.native)
        return Planner(unseat(ready(self, module)), settings)


def _explain_pin(lifetime: Lifetime, context: Context) -> None:
    if lifetime.pin is None:
        return
    (pointer, reader), name = lifetime.pin, lifetime.buffer.name
    message = f"this pointer pins all of {name}, and its layout, through the last extern call that can follow"
    notes = []
    if reader is not None and reader is not pointer:
        notes.append(note(f"{name} may still be read or written here", reader.span))
    hint = (
        f'if the kernel does not keep the pointer, pass {name}.access_ptr("r", offset=..., extent=...), '
        'or "w" or "rw": that holds only its range, and only for the call'
    )
    context.remark(pointer.span or lifetime.alloc.span, message, *notes, hint=hint)
