"""Seeded random chains of blocks over integers, and random placement steps on them."""

import random

from tirc.errors import TircError
from tirc.ir import Block, For
from tirc.schedule.loops.counting import fuse, split
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.placement.compute_at import compute_at, reverse_compute_at
from tirc.schedule.placement.inline import compute_inline, reverse_compute_inline
from tirc.schedule.placement.rolling import rolling_buffer
from tirc.schedule.state import BlockRef, LoopRef
from tirc.schedule.tree import cursors, only


class _Chain:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.rows = "n" if rng.random() < 0.2 else rng.choice([1, 4, 6, 7])
        self.columns = rng.choice([4, 6, 9])
        self.is_wild = rng.random() < 0.6
        self.lines, self.blocks = [], 0

    def load(self, source, i, j):
        rng, rows, columns = self.rng, self.rows, self.columns
        shift = rng.choice([-2, -1, 1, 3])
        tame = [
            f"{source}[{i}, {j}]",
            f"{source}[{i}, {j}]",
            f"T.if_then_else(0 <= {j} + {shift} and {j} + {shift} < {columns}, {source}[{i}, {j} + {shift}], 5)",
            f"({source}[{i}, {j}] + T.if_then_else(0 <= {i} + {shift} and {i} + {shift} < {rows}, {source}[{i} + {shift}, {j}], 7))",
        ]
        wild = [
            f"{source}[{i}, {columns - 1} - {j}]",
            f"{source}[{rows} - 1 - {i}, {j} // 2]",
            f"{source}[{i}, {j} // 2 * 2]",
            f"{source}[{i}, ({j} * 2 + {shift}) % {columns}]",
            f"{source}[{i}, {i} % {columns}]",
            f"{source}[0, {j}]",
            f"{source}[{i}, T.min(T.max({j} + {shift}, 0), {columns - 1})]",
            f"{source}[{i}, A[{i}, {j}] % {columns}]",
            f"A[{i}, {source}[{i}, {j}] * 1103515245 % {columns}]",
            f"T.Select({source}[{i}, {j}] < {j} * 1103515245, 1, 2)",
        ]
        return rng.choice(tame + wild if self.is_wild else tame)

    def value(self, sources, i, j):
        terms = [self.load(sources[-1], i, j)]
        if self.rng.random() < 0.4:
            terms.append(self.load(self.rng.choice(sources), i, j))
        if self.is_wild and self.rng.random() < 0.15:
            return f"{i} * 1103515245 + {j} * 1103515245"
        return " * 3 + ".join([*terms, self.rng.choice(["1", i, j])])

    def block(self, body, *, terms=None, start=0, step=1, where=None):
        self.blocks += 1
        self.lines += [
            f"    for i in range({self.rows}):",
            f"        for j in range({start}, {self.columns}, {step}):",
        ]
        head = [f"vi = T.axis.spatial({self.rows}, i)", f"vj = T.axis.spatial({self.columns}, j)"]
        indent = " " * 12
        if terms is not None:
            self.lines.append(f"{indent}for k in range({terms}):")
            head.append(f"vk = T.axis.reduce({max(terms, 1)}, k)")
            indent += " " * 4
        head += [f"T.where({where})"] if where else []
        self.lines += [
            f'{indent}with T.sblock("b{self.blocks}"):',
            *(f"{indent}    {it}" for it in head + body),
        ]

    def stage(self, target, sources):
        """A block that writes all of `target`."""
        rng, element = self.rng, f"{target}[vi, vj]"
        if rng.random() < 0.3:
            term = rng.choice([
                f"T.if_then_else(vj + vk < {self.columns}, {sources[-1]}[vi, vj + vk], 0)",
                self.load(sources[-1], "vi", "vk"),
            ])  # fmt: skip
            update = f"{element} = {element} * {rng.choice([1, 1, 2])} + {term}".replace("] * 1 +", "] +")
            self.block(["with T.init():", f"    {element} = 1", update], terms=rng.choice([1, 3, 4]))
        else:
            column = rng.choice(["vj", "vj", "vj", f"{self.columns - 1} - vj"])
            self.block([f"{target}[vi, {column}] = {self.value(sources, 'vi', 'vj')}"])

    def update(self, target, sources):
        """A block that changes some of `target`, often from what it holds."""
        rng, element, value = self.rng, f"{target}[vi, vj]", self.value(sources, "vi", "vj")
        match rng.randrange(6):
            case 0:
                self.block([f"{element} = {element} + {value}"])
            case 1:
                self.block([f"{element} = {target}[vi, vj - 1] + {value}"], start=1)
            case 2:
                self.block([f"{element} = {value}"], step=2)
            case 3:
                self.block(
                    [f"{element} = {value}"], where=rng.choice(["j <= i", "(i + j) % 2 == 0", "j < 3"])
                )
            case 4:
                self.block([f"{element} = {element} + {value} + vk"], terms=rng.choice([0, 2]))
            case 5:
                self.block(["if A[vi, vj] % 2 == 0:", f"    {element} = {value}"])

    def text(self):
        rng, shape = self.rng, f'({self.rows}, {self.columns}), "int32"'
        temporaries, sources = [f"t{n}" for n in range(rng.randint(1, 3))], ["A"]
        if self.is_wild and rng.random() < 0.2:
            temporaries[-1] = "C"
        for target in [*temporaries, "B"]:
            self.stage(target, sources)
            sources.append(target)
            if self.is_wild and rng.random() < 0.3:
                self.update(rng.choice([target, *sources]), sources[:-1])
        head = ['n = TypeVar("n")'] if self.rows == "n" else []
        head += ["@T.prim_func", f"def main({', '.join(f'{it}: T.Buffer({shape})' for it in 'ABC')}):"]
        allocations = [f"    {name} = T.alloc_buffer({shape})" for name in temporaries if name != "C"]
        if rng.random() < 0.15:
            scope = [
                "    for t in range(2):",
                '        with T.sblock("scope"):',
                "            vt = T.axis.spatial(2, t)",
            ]
            inner = [*allocations, *self.lines] if rng.random() < 0.5 else self.lines
            body = [*(allocations if inner is self.lines else []), *scope, *(" " * 8 + it for it in inner)]
        elif rng.random() < 0.15:
            body = [*allocations, "    for t in range(2):", *("    " + it for it in self.lines)]
        else:
            body = [*allocations, *self.lines]
        return "\n".join([*head, *body, ""])


def random_chain(seed):
    """The text of a program, and its sizes."""
    chain = _Chain(seed)
    return chain.text(), {"n": 5} if chain.rows == "n" else {}


def _reshape(sch, rng):
    cursor = rng.choice(only(For, cursors(sch.func)))
    loop, inner = LoopRef(cursor.stmt.var), cursor.stmt.body[0]
    if isinstance(inner, For) and rng.random() < 0.5:
        rng.choice([fuse, lambda sch, a, b: reorder(sch, b, a)])(sch, loop, LoopRef(inner.var))
    else:
        split(sch, loop, rng.choice([[None, 2], [None, 3], [None, 4], [2, None]]))


def random_step(sch, rng):
    """Tries one step. It gives the name of a placement step and whether it was accepted, or else None."""
    blocks = [it for it in only(Block, cursors(sch.func)) if it.stmt.name != "scope"]
    number = rng.randrange(len(blocks))
    block = BlockRef.of(blocks[number].stmt)
    step = rng.choice([_reshape] * 5 + [compute_at] * 3 + [reverse_compute_at, rolling_buffer] * 2 + [compute_inline, reverse_compute_inline])  # fmt: skip
    others = blocks[number + 1 :][:2] if step is compute_at else blocks[:number][-2:]
    loops = [LoopRef(loop.stmt.var) for it in others for loop in it.loops]
    try:
        if step is _reshape:
            return _reshape(sch, rng)
        if step in (compute_at, reverse_compute_at):
            if not loops:
                return None
            step(sch, block, rng.choice(loops), rng.random() < 0.5, rng.choice([-1, -1, -2]))
        else:
            step(sch, block, *([0] if step is rolling_buffer else []))
    except TircError:
        return None if step is _reshape else (step.__name__, False)
    return step.__name__, True
