"""Seeded random reductions, tiled by hand, with the hazards that reduction steps must notice."""

import random

from tests.support import assert_round_trips, assert_same_meaning, interpret
from tirc.errors import TircError
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule
from tirc.syntax import parse

UPDATES = [
    "{c} = {c} + {x}",
    "{c} = {x} + {c}",
    "{c} = {c} - {x}",
    "{c} = {c} * ({x} % 3 + 1)",
    "{c} = T.max({c}, {x})",
    "{c} = T.min({c}, {x})",
    "{c} = T.bitwise_xor({c}, {x})",
    "if {x} % 2 == 0:\n    {c} = {c} + {x}",
    "{c} = {c} * 2 + {x}",
    "if {x} % 3 > {c}:\n    D[vi, vj] = A[vj, vi] + vk\n    {c} = {x} % 3",
    "d = T.Select({c} < {x} % 3, D[vi, vj], vk)\n{c} = T.min({c}, {x} % 3)\nD[vi, vj] = d",
    "p = {c} > {x} % 3 or {c} == {x} % 3 and D[vi, vj] < vk\n"
    "D[vi, vj] = T.Select(p, D[vi, vj], vk)\n{c} = T.max({c}, {x} % 3)",
]
INITS = ["0", "0", "7", "C[vi, vj] * 2", "A[vk, vi]", "D[vi, vj]", "C[0, 0]"]
NEIGHBOURS = ["D[{v} % 8, 0] += C[0, 0]", "C[1, 0] = {v}", "D[0, 0] = {v}", "B[{v} % 8, 1] += 1"]


def _tiled(rng, name, extent):
    """Loops as (variable, range), the index that they make, and its guards."""
    pick = rng.random()
    if pick < 0.45:
        return [(name, f"{extent}")], name, []
    if pick < 0.5:
        return [(name, f"{extent} - 1, -1, -1")], rng.choice([name, f"{extent} - 1 - {name}"]), []
    if pick < 0.58:
        return [(name, f"1, {extent} * 2 + 1, 2")], f"({name} - 1) // 2", []
    factor = rng.choice([1, 2, 3, 4])
    outer = f"({extent} + {factor - 1}) // {factor} + {rng.choice([0, 0, 1])}"
    index = f"{name}0 * {factor} + {name}1"
    return [(f"{name}0", outer), (f"{name}1", f"{factor}")], index, [f"{index} < {extent}"]


def random_reduction(seed, updates=UPDATES, inits=INITS):
    """The text of a program with a block "C", its sizes, and the number of that block's loops."""
    rng = random.Random(seed)
    extents = [rng.choice([1, 3, 4]), rng.choice([2, 3]), rng.choice([0, 1, 3, 5, 6, "n"])]
    parts = [_tiled(rng, name, extent) for name, extent in zip("ijk", extents, strict=True)]
    if rng.random() < 0.1:
        fused = [("f", f"{extents[1]} * 4")]
        extents[2], parts[1], parts[2] = 4, (fused, "f // 4", []), ([], "f % 4", [])
    loops = [loop for part in parts for loop in part[0]]
    loops += [("r", rng.choice("012"))] if rng.random() < 0.15 else []
    if rng.random() < 0.6:
        rng.shuffle(loops)
    guards = [guard for part in parts for guard in part[2]]
    if rng.random() < 0.2:
        guards.append(rng.choice(["{} != 1", "{} != 0", "{} % 2 == 0"]).format(rng.choice(loops)[0]))
    kinds = zip("ijk", ("spatial", "spatial", "reduce"), extents, parts, strict=True)
    block = [f"v{name} = T.axis.{kind}({extent}, {part[1]})" for name, kind, extent, part in kinds]
    in_where = rng.random() < 0.8
    block += [f"T.where({' and '.join(guards)})"] if guards and in_where else []
    if rng.random() < 0.85 and inits:
        block += ["with T.init():", f"    C[vi, vj] = {rng.choice(inits)}"]
    term = rng.choice(["A[vi, vk]", "(A[vi, vk] * B[vk, vj])", "(A[vk, vj] + vk)", "B[vi, 1]"])
    term = "C[vi, 0]" if rng.random() < 0.05 else term
    block += rng.choice(updates).format(c="C[vi, vj]", x=term).splitlines()
    lines = ['with T.sblock("C"):', *_indented(block)]
    if guards and not in_where:
        lines = [f"if {' and '.join(guards)}:", *_indented(lines)]
    for var, bounds in loops[::-1]:
        if rng.random() < 0.08:
            lines.insert(rng.choice([0, len(lines)]), rng.choice(NEIGHBOURS).format(v=var))
        lines = [f"for {var} in range({bounds}):", *_indented(lines)]
    params = ", ".join(f'{name}: T.Buffer((8, 8), "int32")' for name in "ABCD")
    head = ['n = TypeVar("n")', "@T.prim_func", f'def main({params}, N: T.Buffer((n,), "int32")):']
    return "\n".join([*head, *_indented(lines), ""]), {"n": rng.choice([0, 1, 5])}, len(loops)


def _indented(lines):
    return [f"    {line}" for line in lines]


def accepts(text, schedule, sizes):
    """Whether `schedule` is accepted. If it is, the program must give what it gave before."""
    before = parse(text)
    try:
        interpret(before, sizes=sizes)
        after = replay(Schedule(before), schedule)
    except TircError:
        return False
    assert_round_trips(after)
    assert_same_meaning(before, after, sizes=sizes)
    return True
