"""Random steps of every family on random programs. Whatever is accepted gives the interpreter's values."""

import random
from collections import Counter

from tests.programs import random_program
from tests.support import assert_equal_arrays, assert_round_trips, interpret
from tirc import lower, parse
from tirc.errors import TircError
from tirc.ir import Block, For, Store
from tirc.ir.equal import equal
from tirc.ir.walk import statements
from tirc.schedule.script.replay import replay
from tirc.schedule.script.trace import trace_text
from tirc.schedule.state import Schedule
from tirc.schedule.tree import cursors, only

RANGES = ["6", "6", "6", "5", "1, 6", "0, 6, 2", "5, -1, -1", "1", "0", "n"]


def random_nests(seed):
    """Nests of blocks over 8 by 8 buffers, with carried dependences, strides, guards and empty loops."""
    rng = random.Random(seed)

    def element(buffer):
        row = rng.choice(["vi", "vi", "vi", "vi + 1", "vi // 2", "vj", "0"])
        return f"{buffer}[{row}, {rng.choice(['vj', 'vj', 'vj', 'vj + 1', 'vj * 2 % 8', '7 - vj', 'vi'])}]"

    lines = [
        "@T.prim_func",
        'def main(A: T.Buffer((8, 8), "int32"), B: T.Buffer((8, 8), "int32"), n: T.int32):',
    ]
    lines += ['    S = T.alloc_buffer((8, 8), "int32")', "    for i, j in T.grid(8, 8):"]
    lines += ['        with T.sblock("fill"):', '            vi, vj = T.axis.remap("SS", [i, j])']
    lines += ["            S[vi, vj] = A[vi, vj] * 3 + vi"]
    for number in range(rng.randint(1, 3)):
        target, reduces = rng.choice("BBS"), rng.random() < 0.4
        loops = [f"for {var} in range({rng.choice(RANGES)}):" for var in "ij"] + [
            "for k in range(3):"
        ] * reduces
        body = ["vi = T.axis.spatial(8, i)", "vj = T.axis.spatial(8, j)"] + [
            "vk = T.axis.reduce(3, k)"
        ] * reduces
        if rng.random() < 0.3:
            body.append(f"T.where({rng.choice(['i != j', 'i == 1', 'i + j < 7', 'j % 2 == 0'])})")
        term = f"{element(rng.choice('ASS'))} + {element(rng.choice(['A', 'A', target]))}"
        if reduces:
            body += ["with T.init():", f"    {target}[vi, vj] = 1"] * (rng.random() < 0.8)
            held = f"{target}[vi, vj]"
            body.append(f"{held} = {held}{rng.choice(['', '', '', ' * 3'])} + ({term}) * (vk + 1)")
        else:
            body.append(f"{element(target) if rng.random() < 0.3 else target + '[vi, vj]'} = {term}")
        lines += [
            "    " * depth + line for depth, line in enumerate([*loops, f'with T.sblock("b{number}"):'], 1)
        ]
        lines += ["    " * (len(loops) + 2) + line for line in body]
    lines += ["    for i, j in T.grid(8, 8):", '        with T.sblock("out"):']
    lines += ['            vi, vj = T.axis.remap("SS", [i, j])', "            A[vi, vj] = S[vi, vj] + 1"]
    return "\n".join(lines), {"given": {"n": rng.choice([0, 4, 7])}}


def random_step(rng, func):
    """The name of a step, and a line that takes it."""
    blocks = only(Block, cursors(func))
    names = [it.stmt.name for it in blocks]
    blocks = [it for it in blocks if names.count(it.stmt.name) == 1]
    looped = [it for it in blocks if it.loops]
    if not looped:
        return "enter_postproc", "sch.enter_postproc()"

    def loops_of(cursor):
        return [f'sch.get_loops("{cursor.stmt.name}")[{number}]' for number in range(len(cursor.loops))]

    own = rng.choice(looped)
    block, loops, position = f'"{own.stmt.name}"', loops_of(own), blocks.index(own)
    earlier, later = (f'"{blocks[(position + side) % len(blocks)].stmt.name}"' for side in (-1, 1))
    at = rng.randrange(len(loops))
    loop, beside = loops[at], loops_of(rng.choice(looped))
    factors = rng.choice(["[None, 2]", "[None, 4]", "[3, None]", "[2, None, 2]", "[None, 1]"])
    index_map = rng.choice(
        ["(j, i)", "(i, j // 3, j % 3)", "(i // 2, j, i % 2)", "(i * 12 + j,)", "(i + j, j)"]
    )
    scope, flag = rng.choice(['"local"', '"global"', '"shared"']), rng.choice([True, False])
    common = {
        "split": f"{loop}, {factors}, {flag}",
        "fuse": ", ".join(loops[at : at + rng.choice([2, 2, 3])]),
        "reorder": ", ".join(rng.sample(loops, min(len(loops), rng.choice([2, 3, 5])))),
        "compute_at": f"{earlier}, {loop}, {flag}",
        "reverse_compute_at": f"{later}, {loop}, {flag}",
    }
    rare = {
        "merge": f"{loop}, {beside[min(at, len(beside) - 1)]}",
        "loop_partition": f"{loop}, {factors}",
        "bind": f"{loop}, {rng.choice(['threadIdx.x', 'blockIdx.x', 'vthread.x'])!r}",
        **dict.fromkeys(["add_unit_loop", "parallel", "vectorize", "unroll", "blockize"], loop),
        **dict.fromkeys(["compute_inline", "reverse_compute_inline"], block),
        **dict.fromkeys(["cache_read", "cache_write", "cache_inplace", "set_scope"], f"{block}, 0, {scope}"),
        **dict.fromkeys(["decompose_reduction", "decompose_padding"], f"{block}, {loop}"),
        **dict.fromkeys(
            ["reindex_cache_read", "reindex_cache_write"], f"{block}, 0, {scope}, lambda i, j: {index_map}"
        ),
        "reindex": f"{block}, ({rng.choice(['read', 'write'])!r}, 0)",
        "rolling_buffer": f"{block}, 0",
        "storage_align": f"{block}, 0, 0, 4, 1",
        "rfactor": f"{loops[-1]}, 0",
        "transform_layout": f"{block}, ('write', 0), lambda i, j: {index_map}, {rng.choice([None, 0])}",
        "transform_block_layout": f"{block}, lambda i, j: {index_map}",
        "annotate": "'root', 'key', 1",
    }
    if any(isinstance(it, Store) and it.buffer in func.params for it in statements(own.stmt.body)):
        del rare["transform_layout"]  # it would change what the caller passes
    name, arguments = rng.choice(list((common if rng.random() < 0.5 else rare).items()))
    return name, f"sch.{name}({arguments})"


def try_steps(seed, tried, accepted):
    if seed % 2:
        text, inputs = random_nests(seed)
    else:
        text, sizes = random_program(seed)
        text, inputs = text.replace("T.parallel", "range").replace("T.vectorized", "range"), {"sizes": sizes}
    original, rng = parse(text), random.Random(seed)
    expected, sch, lines = interpret(original, **inputs), Schedule(original), []
    for _ in range(8):
        before, (name, line) = sch.module, random_step(rng, sch.func)
        tried[name] += 1
        lines.append(line)
        try:
            replay(sch, line)
        except TircError:
            assert sch.module is before
            lines.pop()
            continue
        accepted[name] += 1
        assert_round_trips(sch.module)
        assert_equal_arrays(
            expected, interpret(sch.module, **inputs), message=f"{lines}\n{before}\n{sch.module}"
        )
    assert equal(replay(Schedule(original), trace_text(sch)), sch.module)
    try:
        lowered = lower(sch.module)
    except TircError:  # a later step falsified an earlier claim
        assert any(loop.stmt.kind.value not in ("serial", "unroll") for loop in only(For, cursors(sch.func)))
        return
    assert_equal_arrays(expected, interpret(lowered, **inputs), message=f"{sch.module}\n{lowered}")


def test_accepted_steps_keep_the_values():
    tried, accepted = Counter(), Counter()
    for seed in range(60):
        try_steps(seed, tried, accepted)
    assert accepted.total() > 0.4 * tried.total()
    assert accepted["reorder"] > 0.5 * tried["reorder"] and len(accepted) >= 18
