"""Seeded random programs whose blocks share buffers in awkward ways, and random staging of them."""

import random

from tirc.errors import TircError
from tirc.ir import Block, For
from tirc.passes.base import Context
from tirc.passes.cache import CacheRead, CacheWrite
from tirc.schedule.buffers import listed
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule
from tirc.schedule.tree import cursors, only

EXTENT = 12


class _Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.lines, self.names = [], 0
        self.buffers = ["A", "B", "C"]

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def index(self, names):
        """An index in bounds, from names whose values are in bounds."""
        a, b = self.rng.choice(names), self.rng.choice(names)
        return self.rng.choice([
            a, a, a, a, a, f"{EXTENT - 1} - {a}", f"{a} // 2", f"{a} // 2 * 2", f"({a} + {b}) % {EXTENT}",
            f"T.max({a} - 1, 0)", "3", f"A[{a}, 0] % {EXTENT}",
        ])  # fmt: skip

    def element(self, names, buffers=None):
        return f"{self.rng.choice(buffers or self.buffers)}[{self.index(names)}, {self.index(names)}]"

    def value(self, names):
        a, source = self.rng.choice(names), self.rng.choice(self.buffers)
        padded = f"T.if_then_else({a} + 2 < {EXTENT}, {source}[{a} + 2, {self.index(names)}], 1)"
        return f"{self.element(names)} * 3 + {self.rng.choice([self.element(names), padded, a])}"

    def loop(self, depth):
        """A loop with values in bounds."""
        var = self.name("i")
        bounds = self.rng.choice(["4", "4", "3", "12", "n", "1", "0", "2, 5", "1, 12, 3", "3, -1, -1"])
        kind = self.rng.choice(["range"] * 9 + ["T.parallel"]) if "," not in bounds else "range"
        self.emit(depth, f"for {var} in {kind}({bounds}):")
        return var

    def block(self, depth, outer, nested=True):
        rng, loops = self.rng, []
        for _ in range(rng.randint(0 if outer else 1, 2)):
            loops.append(self.loop(depth))
            depth += 1
        values, guards = [*outer, *loops], []
        if len(values) > 1 and rng.random() < 0.5:
            values[:2] = [f"{values[0]} * {rng.choice([2, 4])} + {values[1]}"]
            guards.append(f"{values[0]} < {rng.choice([EXTENT, EXTENT, 10])}")
        if rng.random() < 0.15:
            guards.append(rng.choice([f"{values[-1]} != 1", f"({values[0]}) % 2 == 0", f"{values[0]} < n"]))
        reduces = len(values) > 1 and rng.random() < 0.4
        self.emit(depth, f'with T.sblock("{self.name("b")}"):')
        axes = [self.name("v") for _ in values]
        for axis, value in zip(axes, values, strict=True):
            kind = "reduce" if reduces and axis == axes[-1] else "spatial"
            self.emit(depth + 1, f"{axis} = T.axis.{kind}({EXTENT}, {value})")
        if guards:
            self.emit(depth + 1, f"T.where({' and '.join(guards)})")
        if nested and not reduces and rng.random() < 0.15:
            return self.body(depth + 1, axes[:1], nested=False)
        target = self.element(axes[:-1] if reduces else axes, self.buffers[1:])
        if reduces and rng.random() < 0.7:
            self.emit(depth + 1, "with T.init():")
            self.emit(depth + 2, f"{target} = 2")
        if rng.random() < 0.15:
            self.emit(depth + 1, f"if {self.element(axes)} % 2 == 0:")
            depth += 1
        operator = "+=" if reduces or rng.random() < 0.2 else "="
        return self.emit(depth + 1, f"{target} {operator} {self.value(axes)}")

    def body(self, depth, outer, nested=True):
        for _ in range(self.rng.randint(1, 3)):
            roll = self.rng.random()
            if roll < 0.3 and not outer:
                self.body(depth + 1, [self.loop(depth)], nested)
            elif roll < 0.4 and outer:
                self.emit(depth, f"if {self.rng.choice([f'{outer[0]} > 0', f'{self.element(outer)} > 0'])}:")
                self.block(depth + 1, outer, nested)
            elif roll < 0.47 and outer:
                self.emit(depth, f"{self.element(outer, self.buffers[1:])} = {self.value(outer)}")
            else:
                self.block(depth, outer, nested)

    def text(self):
        shape = f'({EXTENT}, {EXTENT}), "int32"'
        params = ", ".join(f"{name}: T.Buffer({shape})" for name in self.buffers)
        self.lines += ['n = TypeVar("n")', "@T.prim_func", f'def main({params}, N: T.Buffer((n,), "int32")):']
        self.emit(1, f'assert n <= {EXTENT}, "too long"')
        if self.rng.random() < 0.5:
            self.emit(1, f"Tmp = T.alloc_buffer({shape})")
            self.emit(
                1, "for t, r, c in T.grid(3, 4, 12):" if self.rng.random() < 0.5 else "for t in range(3):"
            )
            tiled = self.lines[-1].endswith("range(3):")
            if tiled:
                self.emit(2, "for r, c in T.grid(4, 12):")
            self.emit(2 + tiled, 'with T.sblock("fill"):')
            self.emit(3 + tiled, "vr = T.axis.spatial(12, t * 4 + r)")
            self.emit(3 + tiled, "vc = T.axis.spatial(12, c)")
            self.emit(3 + tiled, "Tmp[vr, vc] = A[vr, vc] + 1")
            if tiled:
                self.emit(2, "for r in range(4):")
                self.emit(3, 'with T.sblock("near"):')
                self.emit(4, "vr = T.axis.spatial(12, t * 4 + r)")
                self.emit(4, f"B[vr, 0] = Tmp[{self.rng.choice(['vr', 'T.max(vr - 2, 0)'])}, 1]")
            self.buffers.append("Tmp")
        self.body(1, [])
        self.block(1, [])
        return "\n".join([*self.lines, ""])


def shared_buffers(seed):
    """The text of a program, and its sizes. Its parallel loops may be false."""
    return _Program(seed).text(), {"n": seed % 6}


def random_staging(module, rng):
    """A description of a random step or pass, and the module after it; None if it is refused."""
    sch = Schedule(module)
    blocks = only(Block, cursors(sch.func))
    block, mode = rng.choice(blocks), rng.choice(["read", "write"])
    name, index = block.stmt.name, rng.randrange(len(listed(block, mode)) or 1)
    others = [rng.choice(blocks).stmt.name] if rng.random() < 0.25 else []
    scope = f"m{len(blocks)}"
    axes = [axis.var.name for axis in block.stmt.axes]
    loops = [it.stmt.var.name for it in only(For, block.path)]
    if rng.random() < 0.35 and loops:
        at = tuple(sorted(rng.choices(loops, k=rng.randint(1, 2)), key=loops.index))
        kind = CacheRead if mode == "read" else CacheWrite
        step = kind(name, str(index), (scope, "local")[: len(at)], at, tuple(others))
    else:
        mapped = f"lambda {', '.join(axes)}: ({', '.join(rng.sample(axes, len(axes)))},)"
        step = rng.choice([
            *[f'sch.cache_{mode}("{name}", {index}, "{scope}", {others and [name, *others]})'] * 5,
            f'sch.cache_inplace("{name}", {index}, "{scope}")',
            f'sch.reindex("{name}", ("{mode}", {index}))',
            f'sch.reindex_cache_{mode}("{name}", {index}, "{scope}", {mapped})',
        ])  # fmt: skip
    try:
        return step, replay(sch, step) if isinstance(step, str) else step(module, Context())
    except TircError:
        return step, None
