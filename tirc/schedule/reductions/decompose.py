"""Split a reduction's init off into a block of its own, in front of a loop.

    for i, k in T.grid(8, 64):             for i_init in range(8):
        with T.init():                         C[i_init] = 0.0
            C[i] = 0.0             ->      for i, k in T.grid(8, 64):
        C[i] += A[i, k]                        C[i] += A[i, k]

The new nest runs exactly those iterations in which the init ran, so guards and empty loops keep
their effect, and the only change is that these iterations now come before all others of the loop.
"""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import Dependence, by_storage, carried_by
from tirc.analysis.signature import refreshed, signature
from tirc.arith import Facts, to_expr
from tirc.errors import TircError, note
from tirc.ir import Alloc, Attrs, Block, Expr, For, Init, Stmt, Var
from tirc.ir.build import binary, cast
from tirc.ir.walk import statements, variables
from tirc.schedule.descent import Descent, copy_of, needed, reaches
from tirc.schedule.inverse import solve
from tirc.schedule.iteration import stand_ins
from tirc.schedule.order import is_at_start, overtaken
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step


@step
def decompose_reduction(sch: Schedule, block: BlockRef | str, loop: LoopRef) -> BlockRef:
    """Moves the init in front of `loop`, as block `NAME_init`, and renames the rest `NAME_update`."""
    cursor = sch.block(block)
    old = cursor.stmt
    if old.init is None:
        notes = [note("the block is here", old.span)]
        raise TircError(f"block {old.name} has no T.init() to split off", notes=notes)
    descent = Descent.between(sch.loop(loop), cursor)
    accesses = sch.accesses(cursor)
    if (again := restarting_loop(descent, accesses)) is not None:
        descent = Descent(descent.path[[it.stmt for it in descent.path].index(again) + 1], cursor)
        message = f"loop {again.var.name} starts the reduction again, so {old.name}_init stays inside it"
        sch.remark(old.init.span, message)
    if (found := init_obstacle(descent, accesses)) is not None:
        raise TircError(
            f"the init of block {old.name} cannot move in front of loop {loop.var.name}",
            notes=found.notes(descent.loops),
            hint="decompose at a loop further in",
        )
    identity = object()
    nest = init_nest(descent, identity, attrs=old.attrs)
    sch.func = cursor.replaced([replace(without_init(old, cursor.facts), name=f"{old.name}_update")])
    top = sch.block(BlockRef.of(old)).path[descent.top.depth]
    sch.func = top.replaced([nest, top.stmt])
    return BlockRef(identity, f"{old.name}_init")


def restarting_loop(descent: Descent, accesses: Accesses) -> For | None:
    """The innermost loop of which two iterations initialise the same element."""
    writes = [it for it in _of_init(descent, accesses) if it.writes]
    pinned = first_iteration(descent)
    for loop in descent.loops[::-1]:
        if loop.var not in pinned:
            for group in by_storage(writes).values():
                if (found := carried_by(accesses, loop, group)) is not None and found.witness is not None:
                    return loop
    return None


def init_obstacle(descent: Descent, accesses: Accesses) -> Dependence | None:
    """Why the init may not run in front of the descent's top.

    No access that stays may come before one that moves, on the same element, if either writes it.
    What guards and bounds read is read in both nests, so it both moves and stays.
    """
    inside = descent.accesses(accesses)
    init = _of_init(descent, accesses)
    copied = set(descent.copied(init_body(descent.block.stmt)))
    own = {id(it) for it in init}
    moved = [it for it in inside if it.site.stmt in copied]
    staying = [it for it in inside if id(it) not in own]
    pinned = first_iteration(descent)
    moved = [_pinned(it, pinned) if id(it) in own else it for it in moved]
    return overtaken(accesses, moved, staying, descent.top)


def _pinned(access: Access, values: dict[Var, Expr]) -> Access:
    """Tells `access` what its guards imply, where ranges alone would not see it."""
    facts = access.facts
    for loop in access.loops:
        if loop.var in values and not is_at_start(loop, facts):
            facts = facts.assume(binary("==", loop.var, values[loop.var]))
    return access._replace(facts=facts)


def _of_init(descent: Descent, accesses: Accesses) -> list[Access]:
    return [it for it in accesses.all if descent.block.stmt.init in it.site.path]


def init_body(block: Block) -> tuple[Stmt, ...]:
    """The init's statements, after those of the block's declarations that they use."""
    assert block.init is not None
    declarations = needed(block.body[: block.body.index(block.init)], statements(block.init.body))
    for stmt in declarations:
        if isinstance(stmt, Alloc):
            raise TircError(
                f"the init of block {block.name} uses {stmt.buffer.name}, which exists only inside the block",
                notes=[note("it is allocated here", stmt.span)],
            )
    return (*declarations, *block.init.body)


def first_iteration(descent: Descent) -> dict[Var, Expr]:
    """For each loop that the init can do without, the one value that its variable has there."""
    block, facts, inliner = descent.block.stmt, descent.facts, descent.inliner()
    reduce = [axis for axis in block.axes if axis.kind == "reduce" and axis.value.exact and axis.start.exact]
    images = [facts.index(inliner.expr(axis.value)) for axis in reduce]
    unknowns = [
        var for var in facts.domains if var not in facts.sizes and any(var in it.vars for it in images)
    ]
    found = solve(images, unknowns, [facts.index(inliner.expr(axis.start)) for axis in reduce], facts)
    spatial = variables(*(inliner.expr(axis.value) for axis in block.axes if axis.kind != "reduce"))
    pinned: dict[Var, Expr] = {}
    for position, loop in enumerate(descent.loops):
        if is_at_start(loop, facts):
            if loop.var not in spatial:
                pinned[loop.var] = loop.start
        elif (value := found.get(loop.var)) is not None:
            is_known = value.vars.isdisjoint(inner.var for inner in descent.loops[position:])
            if value == facts.index(inliner.expr(loop.start)):
                pinned[loop.var] = loop.start
            elif is_known and loop.step == 1:
                pinned[loop.var] = to_expr(value, facts, loop.var.dtype)
    return pinned


def init_nest(descent: Descent, identity: object, *, attrs: Attrs) -> Stmt:
    """The nest that runs the block's init, and nothing else, in the iterations where it runs now."""
    block, pinned = descent.block.stmt, first_iteration(descent)
    guards = [it for loop in descent.loops if loop.var in pinned for it in reaches(loop, pinned[loop.var])]
    reduce = [axis for axis in block.axes if axis.kind == "reduce"]
    guards += [*descent.guards, *(binary("==", axis.value, axis.start) for axis in reduce)]
    axes = tuple(axis for axis in block.axes if axis.kind != "reduce")
    init = replace(block, name=f"{block.name}_init", axes=axes, where=None, body=init_body(block))
    if block.reads is not None and block.writes is not None:
        init = replace(init, reads=block.writes + block.reads)
    starts = {axis.var: cast(axis.start, axis.var.dtype) for axis in reduce}
    starts = stand_ins(starts, init.body, descent.block.facts)
    return descent.nest(
        replace(copy_of(init, starts), identity=identity, attrs=attrs), guards, pinned, "_init"
    )


def without_init(block: Block, facts: Facts) -> Block:
    """`block` with no init. It now reads what it accumulates, and lists that first."""
    reads, writes = signature(block, facts)
    body = tuple(stmt for stmt in block.body if not isinstance(stmt, Init))
    return refreshed(replace(block, body=body, reads=writes + reads, writes=writes), facts)
