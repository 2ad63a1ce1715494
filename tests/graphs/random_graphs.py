"""Random graph functions with aliases and branches, and a checker of plans that shares nothing with the planner."""

import random
from itertools import combinations
from math import prod

import numpy as np

from tirc.backend.sizes import evaluate
from tirc.ir import Var
from tirc.ir import graph as nodes
from tirc.ir.graph_types import size_pairs, type_of

KERNELS = """
    @T.prim_func(private=True)
    def bump(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32")):
        for i in range(m):
            B[i] = A[i] * 3 + 1

    @T.prim_func(private=True)
    def add(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32"), C: T.Buffer((m,), "int32")):
        for i in T.parallel(m):
            C[i] = A[i] - 2 * B[i]

    @T.prim_func(private=True)
    def flip(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32")):
        for i in range(m):
            B[i] = A[m - 1 - i] + T.Cast("int32", i)

    @T.prim_func(private=True)
    def copy(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32")):
        for i in range(m):
            B[i] = A[i]

    @T.prim_func(private=True)
    def resize(A: T.Buffer((m,), "int32"), B: T.Buffer((k,), "int32")):
        for i in range(k):
            B[i] = A[i % m] + A[m - 1]

    @T.prim_func(private=True)
    def smooth(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32")):
        padded = T.alloc_buffer((m + 2,), "int32")
        for i in range(m + 2):
            padded[i] = T.if_then_else(0 < i and i <= m, A[i - 1], 7)
        for i in range(m):
            B[i] = padded[i] + padded[i + 2]

    @T.prim_func(private=True)
    def pair(A: T.Buffer((m,), "int32"), B: T.Buffer((m,), "int32"), C: T.Buffer((m,), "int32")):
        for i in range(m):
            B[i] = A[i] + 5
            C[i] = A[i] * A[i]

    @T.prim_func(private=True)
    def negate(A: T.Buffer((m,), "int32")):
        for i in range(m):
            A[i] = 1 - A[i]

    @T.prim_func(private=True)
    def is_odd(A: T.Buffer((m,), "int32"), B: T.Buffer((), "bool")):
        B[()] = A[0] % 2 == 1

    @R.function(private=True)
    def inner(a: R.Tensor((m,), "int32")):
        b = R.call_tir(Module.flip, (a,), R.Tensor((m,), "int32"))
        return (a, R.call_tir(Module.bump, (b,), R.Tensor((m,), "int32")))
"""
LIBS = {"device": lambda a, b: np.copyto(b, a[::-1] + 9)}
FLAGS = 3


class _Writer:
    """A tensor is a name and a multiple of the unit, which is a constant or the size `n`."""

    def __init__(self, rng, unit):
        self.rng, self.unit, self.lines, self.count = rng, unit, [], 0

    def type(self, size):
        return f'R.Tensor(({size} * {self.unit},), "int32")'

    def bind(self, depth, text, size=None):
        self.count += 1
        self.lines.append(f"{'    ' * depth}v{self.count} = {text}")
        return f"v{self.count}", size

    def call(self, depth, kernel, args, size):
        return self.bind(depth, f"R.call_tir(cls.{kernel}, ({args},), {self.type(size)})", size)

    def pick(self, pool, size=None):
        fitting = [it for it in pool if size in (None, it[1])]
        return self.rng.choice(fitting[-3:] if self.rng.random() < 0.7 else fitting)

    def step(self, depth, pool):
        rng, (a, size) = self.rng, self.pick(pool)
        kind = rng.choice(["unary"] * 4 + ["add", "resize"] * 3 + ["branch"] * 2 + list("pvtcnixw"))
        if kind == "unary":
            return [self.call(depth, rng.choice(["bump", "flip", "copy", "smooth"]), a, size)]
        if kind == "add":
            return [self.call(depth, "add", f"{a}, {self.pick(pool, size)[0]}", size)]
        if kind == "branch" and depth < 4:
            return self.branch(depth, pool, a, size)
        if kind in ("p", "t", "n"):
            two = f"R.call_tir(cls.pair, ({a},), [{self.type(size)}, {self.type(size)}])"
            texts = {"p": two, "t": f"({a}, {self.pick(pool, size)[0]})", "n": f"cls.inner({a})"}
            whole, _ = self.bind(depth, texts[kind])
            return [(f"{whole}[0]", size), self.bind(depth, f"{whole}[1]", size)]
        if kind == "v":
            tall, _ = self.bind(depth, f"R.reshape({a}, ({size}, {self.unit}))")
            return [self.bind(depth, f"R.reshape({tall}, R.shape_of({a}))", size)]
        if kind == "c":
            return [self.bind(depth, f"R.match_cast({a}, {self.type(size)})", size)]
        if kind == "i":
            own, _ = self.call(depth, "copy", a, size)
            return [self.bind(depth, f"R.call_tir_inplace(cls.negate, ({own},), 0, {self.type(size)})", size)]
        if kind == "x":
            return [self.bind(depth, f'R.call_dps_packed("device", ({a},), {self.type(size)})', size)]
        if kind == "w" and size > 1:
            return [self.bind(depth, f"R.memory.view({a}, ({size - 1} * {self.unit},), None, 4)", size - 1)]
        return [self.call(depth, "resize", a, rng.choice([1, 2, 3, 8]))]

    def branch(self, depth, pool, a, size):
        computed = f'R.call_tir(cls.is_odd, ({a},), R.Tensor((), "bool"))'
        test = self.rng.choice([*(f"f{n}" for n in range(FLAGS)), computed])
        self.count += 1
        name, indent = f"r{self.count}", "    " * depth
        for header in (f"if {test}:", "else:"):
            self.lines.append(indent + header)
            own = self.steps(depth + 1, pool, self.rng.randrange(4))
            self.lines.append(f"{indent}    {name} = {self.pick(own, size)[0]}")
        return [(name, size)]

    def steps(self, depth, pool, count):
        pool = list(pool)
        for _ in range(count):
            pool += self.step(depth, pool)
        return pool


def random_graph(seed, steps=14):
    """The text of a module whose sizes are constant, bounded or unbounded, by turns."""
    rng = random.Random(seed)
    writer = _Writer(rng, "n" if seed % 3 else "20")
    pool = writer.steps(2, [("x", 1)], steps)
    results = ", ".join(writer.pick(pool)[0] for _ in range(rng.randint(1, 3)))
    flags = "".join(f', f{n}: R.Tensor((), "bool")' for n in range(FLAGS))
    bounds = '{"tir_var_upper_bound": {"n": 40}}' if seed % 3 == 1 else "{}"
    return "\n".join(
        [
            *(f'{name} = TypeVar("{name}")' for name in "nmk"),
            f"@I.ir_module\nclass Module:{KERNELS}",
            f'    @R.function\n    def main(x: R.Tensor(({writer.unit},), "int32"){flags}):',
            f"        R.func_attr({bounds})\n        cls = Module",
            *writer.lines,
            f"        return ({results},)\n",
        ]
    )


def random_inputs(seed, run):
    rng = np.random.default_rng([seed, run])
    x = rng.integers(-99, 99, rng.integers(1, 41) if seed % 3 else 20, np.int32)
    return [x, *(np.array(rng.random() < 0.5) for _ in range(FLAGS))]


class PlanChecker:
    """Follows one path through planned text, and sees which allocations each call really needs."""

    def __init__(self, graph, n, rng):
        self.rng, self.time, self.places, self.uses = rng, 0, {}, {}
        self.sizes = {it: n for it in graph.params[0].type.shape if isinstance(it, Var)}
        self.values = {}
        self.use(self.walk(graph.body, graph.result))

    def find(self, operand):
        if isinstance(operand, nodes.Item):
            return self.find(operand.whole)[operand.index]
        return tuple(map(self.find, operand)) if isinstance(operand, tuple) else self.values.get(operand)

    def use(self, found):
        self.time += 1
        for allocation in nodes.leaves(found):
            self.uses.setdefault(allocation, []).append(self.time)

    def bind(self, value, operand):
        for size, actual in size_pairs(value.type, type_of(operand)):
            self.sizes[size] = evaluate(actual, self.sizes)

    def walk(self, body, result):
        for step in body:
            found = self.find(step.args)
            self.values[step.value] = found[0] if found else None
            if isinstance(step, nodes.Branch):
                self.use(found)
                arm = self.rng.choice(step.arms)
                self.values[step.value] = self.walk(arm.body, arm.result)
                self.bind(step.value, arm.result)
            elif isinstance(step, nodes.MatchCast):
                self.bind(step.value, step.args[0])
            elif isinstance(step, nodes.Invoke):
                self.use(found)
            elif isinstance(step, nodes.AllocTensor) and step.args:
                (storage, offset), tensor = step.args, step.value.type
                low = evaluate(offset, self.sizes)
                high = low + prod(evaluate(it, self.sizes) for it in tensor.shape) * tensor.dtype.bytes
                assert low % 64 == 0 and 0 <= low <= high <= evaluate(storage.type.size, self.sizes)
                self.values[step.value], self.places[step.value] = step.value, (storage, low, high)
        return self.find(result)

    def check(self):
        """Gives the most bytes that were alive at once."""
        used = [(*self.places[it], times[0], times[-1], it.name) for it, times in self.uses.items() if it]
        for a, b in combinations(used, 2):
            in_space = a[0] is b[0] and a[1] < b[2] and b[1] < a[2]
            assert not (in_space and a[3] <= b[4] and b[3] <= a[4]), f"{a[5]} meets {b[5]}"
        alive = [
            [high - low for _, low, high, first, last, _ in used if first <= t <= last]
            for t in range(self.time + 1)
        ]
        return max(map(sum, alive))
