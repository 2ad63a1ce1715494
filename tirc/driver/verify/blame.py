"""Finding the statement that wrote an element last.

Each store that can reach a result is made to write its own number instead, and the program runs again.
That works in any engine, and through views, calls and graphs. Numbers go one digit at a time, since a
bool or an int8 holds little.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tirc.backend.numbers import numpy_dtype
from tirc.driver.verify.instrument import map_kernels
from tirc.driver.verify.running import Outcome
from tirc.driver.verify.tolerance import Element
from tirc.driver.verify.trials import Trial
from tirc.ir import Buffer, BufferUse, Const, Match, Module, PrimFunc, Stmt, Store, View
from tirc.ir.build import broadcast
from tirc.ir.walk import statements


def writer(
    module: Module,
    entry: str,
    trial: Trial,
    element: Element,
    dtype: np.dtype[np.generic],
    run: Callable[[Module, Trial], Outcome],
) -> Store | bool:
    """The store; or else False if there is none, and True if that cannot be told."""
    key, stores = element.key, list[Store]()
    for func in module.functions:
        roots = [func.params[key]] if func.name == entry and isinstance(key, int) else func.params
        stores += [it for it in _stores_through(func, set(roots)) if numpy_dtype(it.buffer.dtype) == dtype]
    if isinstance(key, int):
        blank = np.zeros_like(trial.values[key])
        trial = replace(trial, values=(*trial.values[:key], blank, *trial.values[key + 1 :]))
    base, number, weight = 2 if dtype.kind == "b" else 100, 0, 1
    while weight <= len(stores):
        outcome = run(_tagged(module, {it: at // weight % base for at, it in enumerate(stores, 1)}), trial)
        if outcome.error or (digit := float(outcome.arrays[key][element.place])) not in range(base):
            return True
        number, weight = number + int(digit) * weight, weight * base
    return stores[number - 1] if 0 < number <= len(stores) else number > 0 or not stores


def _stores_through(func: PrimFunc, roots: set[object]) -> Iterator[Store]:
    for stmt in statements(func.body):
        source: Buffer | None = None
        match stmt:
            case Store(buffer) if buffer in roots:
                yield stmt
            case View(_, BufferUse() as data):
                source = data.buffer
            case Match(_, region):
                source = region.buffer
        if source in roots and isinstance(stmt, View | Match):
            roots.add(stmt.buffer)


def _tagged(module: Module, tags: dict[Store, int]) -> Module:
    def tag(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, Store) and stmt in tags:
            dtype = stmt.value.dtype
            value = Const(float(tags[stmt]) if dtype.is_float else tags[stmt], dtype.scalar)
            stmt = replace(stmt, value=broadcast(value, dtype.lanes))
        yield stmt

    return map_kernels(module, tag)
