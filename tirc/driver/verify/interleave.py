"""Running the sums of neighbouring elements side by side, so that a large reference takes seconds.

    for i, j, k in T.grid(m, n, p):              for i, k, j in T.grid(m, p, n):
        C[i, j] += A[i, k] * B[k, j]     ->          C[i, j] += A[i, k] * B[k, j]

As written, each addition waits for the one before, and B is read by columns. Every element still gets the
same operations in the same order, so no bit changes. The rule goes by form alone, and asks none of the
analyses that are under test: the block uses what it writes at one place only, and `j` itself indexes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from tirc.analysis.effects import called_by
from tirc.ir import Block, Body, Expr, For, Init, Load, Match, Module, PrimFunc, Stmt, Store, View
from tirc.ir import graph as nodes
from tirc.ir.build import int_value
from tirc.ir.rewrite import map_statements, update
from tirc.ir.walk import expressions, is_pointer, statements, variables

#: With fewer elements side by side, nothing is gained.
_FEWEST: Final = 4


def interleaved(module: Module) -> Module:
    """For a module whose loops are serial."""
    shared = _may_share_arguments(module)
    functions = [
        update(func, body=map_statements(func.body, _sunk))
        if func.name not in shared and _has_plain_buffers(func)
        else func
        for func in module.functions
    ]
    return replace(module, functions=tuple(functions))


def _may_share_arguments(module: Module) -> set[str]:
    """The kernels that a call may give one array twice."""
    shared = set(called_by(module.functions))
    for binding in (it for graph in module.graphs for it in nodes.bindings(graph.body)):
        if isinstance(binding, nodes.Invoke) or (isinstance(binding, nodes.CallOut) and binding.inplace):
            shared.add(binding.callee)
    return shared


def _has_plain_buffers(func: PrimFunc) -> bool:
    """Whether different buffers, and different indices of one, are different memory."""
    if not func.is_confined or any(isinstance(it, View | Match) for it in statements(func.body)):
        return False
    stores = (it for it in statements(func.body) if isinstance(it, Store))
    return not any(it.buffer.strides for it in stores)


def _sunk(stmt: Stmt) -> Iterator[Stmt]:
    """Moves a loop inside the reduce loops that it holds, if those hold only a block."""
    nest: list[For] = []
    body: Body = (stmt,)
    while len(body) == 1 and isinstance(loop := body[0], For):
        nest, body = [*nest, loop], loop.body
    if len(nest) < 2 or len(body) != 1 or not isinstance(block := body[0], Block) or not _pays(nest, block):
        yield stmt
        return
    lanes, *terms = nest
    bounds = [bound for it in nest for bound in it.exprs]
    is_box = all(it.exact for it in bounds) and variables(*bounds).keys().isdisjoint(it.var for it in nest)
    if not is_box or not _keeps_apart(block, lanes):
        yield stmt
        return
    for loop in (lanes, *reversed(terms)):
        body = (replace(loop, body=body),)
    yield from body


def _pays(nest: list[For], block: Block) -> bool:
    reducing = variables(*[axis.value for axis in block.axes if axis.kind == "reduce"])
    is_long = (int_value(nest[0].stop) or _FEWEST) >= _FEWEST
    return is_long and all(it.var in reducing for it in nest[1:])


def _keeps_apart(block: Block, loop: For) -> bool:
    """Whether no two iterations of `loop` touch one element that either writes."""
    inside = list(statements(block.body))
    exprs = list(expressions([block]))
    if not all(isinstance(it, Store | Init) for it in inside) or any(map(is_pointer, exprs)):
        return False
    own: set[Expr] = {axis.var for axis in block.axes if axis.value is loop.var}
    stores = [it for it in inside if isinstance(it, Store)]
    places = {it.buffer: it.indices for it in stores}
    uses: list[Store | Load] = [
        *stores,
        *(it for it in exprs if isinstance(it, Load) and it.buffer in places),
    ]
    return all(it.indices == places[it.buffer] and not own.isdisjoint(it.indices) for it in uses)
