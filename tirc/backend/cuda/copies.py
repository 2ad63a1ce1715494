"""Which copies from global to shared memory may still be under way when their thread goes on.

Under `with T.attr(0, "async_scope", 1)` a store means what it always does. It can be left to finish by
the next barrier if nothing before that barrier writes its source or touches its target.
"""

from __future__ import annotations

from tirc.analysis.access import WORLD, Access, Accesses, is_shared
from tirc.ir import Attr, Stmt, Store, Var
from tirc.ir.walk import statements
from tirc.passes.gpu.barriers import Barriers, Next, thread_loops
from tirc.passes.gpu.form import Kernel
from tirc.passes.gpu.overlap import ASYNC, source_of
from tirc.passes.gpu.pending import Pending


def unhurried(accesses: Accesses, kernel: Kernel) -> set[Stmt]:
    """The stores that may. `accesses` are those of the outlined kernel."""
    scopes = (it for it in statements(kernel.body) if isinstance(it, Attr) and it.key == ASYNC)
    copies: set[Stmt] = set()
    for store in (it for scope in scopes for it in statements(scope.body) if isinstance(it, Store)):
        target = accesses.places[store.buffer].storage
        if (source := source_of(store)) and is_shared(target) and target in accesses.declarations:
            storage = accesses.places[source[0].buffer].storage
            if storage is not WORLD and storage not in accesses.declarations:
                copies.add(store)
    if copies:
        _Awaited(accesses, copies).placed()
    return copies


class _Awaited(Barriers):
    """Takes from `copies` those that something meets before the next barrier, be it in the same thread."""

    def __init__(self, accesses: Accesses, copies: set[Stmt]) -> None:
        super().__init__(accesses, thread_loops(accesses), within_threads=True)
        self._copies = copies

    def _needs_one(
        self, firsts: Pending, seconds: list[Access], same: frozenset[Var], later: Next | None = None
    ) -> bool:
        for a, b in self._suspects(firsts, seconds, same):
            if a.site.stmt in self._copies and self._hazard(a, b, same, later):
                self._copies.remove(a.site.stmt)
        return False
