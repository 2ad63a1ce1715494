"""Random programs of temporaries, rings, branches, loops and extern calls that keep their pointers."""

import random
from itertools import count
from textwrap import indent

import numpy as np

SIZES = (8, 16, 16, 24, 40)
TYPES = ("int32", "int32", "int32", "int16", "int64", "int8")


class Npu:
    """`submit` keeps its pointer. `drain` later reads through every kept pointer, and `bump` writes."""

    def __init__(self):
        self.kept = {}

    def submit(self, slot, view, length):
        self.kept[slot] = view[:length]

    def drain(self):
        return sum(int(view.astype(np.int64).sum()) for view in self.kept.values()) % 1009

    def bump(self):
        for view in self.kept.values():
            view += 1

    def mirror(self, source, target):
        for at in range(len(target)):
            target[at] = int(source[(len(target) - 1 - at) % len(source)]) % 101

    @property
    def kernels(self):
        return {name: getattr(self, name) for name in ("submit", "drain", "bump", "mirror")}


class Generator:
    """`ready` lists the temporaries that hold values, as (name, size, type)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()
        self.top = []
        self.keeps_pointers = self.random.random() < 0.5

    def program(self):
        body = self.body([("X", 40, "int32")], 0, self.random.randint(4, 9))
        main = "\n".join([*self.top, *body, 'Y[0] = Y[0] + T.call_extern("int32", "drain")'])
        return f"""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def twice(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        own = T.alloc_buffer((16,), "int32")
        other = T.alloc_buffer((16,), "int32")
        for i in range(16):
            own[i] = A[15 - i]
        for i in range(16):
            other[i] = own[i] * 2
        for i in range(16):
            B[i] = other[15 - i]

    @T.prim_func(private=True)
    def hand_over(slot: T.int32, A: T.Buffer((16,), "int32")):
        T.call_extern("int32", "submit", slot, A.data, 16)

    @T.prim_func(private=True)
    def finish(B: T.Buffer((40,), "int32")):
        B[1] = B[1] + T.call_extern("int32", "drain")

    @T.prim_func
    def main(X: T.Buffer((40,), "int32"), Y: T.Buffer((40,), "int32")):
{indent(main, " " * 8)}
"""

    def body(self, ready, depth, length):
        ready, lines = list(ready), []
        for _ in range(length):
            steps = [self.compute] * 5 + [self.output, self.update, self.ring, self.offload, self.call]
            steps += [self.branch, self.loop, self.parallel] * (depth < 2)
            steps += [self.submit, self.wait] * self.keeps_pointers
            lines += self.random.choice(steps)(ready, depth)
        return lines + self.output(ready, depth)

    def pick(self, ready):
        return self.random.choice(ready[-1:] if self.random.random() < 0.6 else ready)

    def declare(self, size=None, dtype=None, *, here=False):
        new = f"t{next(self.numbers)}", size or self.random.choice(SIZES), dtype or self.random.choice(TYPES)
        extra = self.random.choice(["", "", "", "", "", "", ', scope="global.npu"', ", align=128"])
        line = f'{new[0]} = T.alloc_buffer(({new[1]},), "{new[2]}"{extra})'
        if here or self.random.random() < 0.4:
            return new, [line]
        self.top.append(line)
        return new, []

    def read(self, source, length, var="i"):
        name, size, _ = source
        choices = [f"{var} % {size}", f"({var} * 3 + 1) % {size}"]
        if size >= length:
            choices += [var] * 5 + [f"{var} + {size - length}", f"{size - 1} - {var}"]
        if size >= 2 * length:
            choices += [f"{var} * 2"] * 3
        return f'T.Cast("int32", {name}[{self.random.choice(choices)}])'

    def compute(self, ready, depth):
        first = self.pick(ready)
        new, lines = self.declare(*(first[1:] if self.random.random() < 0.5 else ()))
        name, size, _ = new
        value = f"{self.read(first, size)} * 3 + {self.read(self.pick(ready), size)} + 1"
        ready.append(new)
        loops = [f"range({size})"] * 4 + [f"range({size - 1}, -1, -1)"]
        loops += [f"T.{kind}({size})" for kind in ("parallel", "vectorized")]
        match self.random.randrange(8):
            case 0:
                return [*lines, f"for again, i in T.grid(2, {size}):", f"    {name}[i] = {value} + again"]
            case 1:
                return [*lines, f"for i in range({size}):", f"    {name}[i] = 1", f"    {name}[i] += {value}"]
        return [*lines, f"for i in {self.random.choice(loops)}:", f"    {name}[i] = {value}"]

    def output(self, ready, depth):
        return ["for i in range(40):", f"    Y[i] = Y[i] * 3 + {self.read(self.pick(ready), 40)}"]

    def update(self, ready, depth):
        name, size, _ = self.random.choice(ready)
        return [f"for i in range({size}):", f"    {name}[i] += {self.read(self.pick(ready), size)}"]

    def ring(self, ready, depth):
        source, rows = self.pick(ready), self.random.choice((3, 18))
        (ring, *_), lines = self.declare(rows, "int32")
        new, more = self.declare(16)
        ready.append(new)
        return [
            *lines,
            *more,
            "for i in range(2):",
            f"    {ring}[i] = {self.read(source, 2)}",
            "for i in range(16):",
            f"    {ring}[(i + 2) % {rows}] = {self.read(source, 16)}",
            f"    {new[0]}[i] = {ring}[i % {rows}] - {ring}[(i + 2) % {rows}]",
        ]

    def offload(self, ready, depth):
        source, (new, lines) = self.pick(ready)[0], self.declare()
        ready.append(new)
        return [
            *lines,
            f'T.call_extern("int32", "mirror", {source}.access_ptr("r"), {new[0]}.access_ptr("w"))',
        ]

    def call(self, ready, depth):
        fitting = [it for it in ready if it[1:] == (16, "int32")]
        if not fitting:
            return self.compute(ready, depth)
        new, lines = self.declare(16, "int32")
        ready.append(new)
        return [*lines, f"Module.twice({self.random.choice(fitting)[0]}, {new[0]})"]

    def submit(self, ready, depth):
        """Only a buffer that outlives every later call is handed over."""
        lasting = [it for it in ready if any(line.startswith(f"{it[0]} ") for line in self.top)]
        if not lasting:
            return []
        (name, size, dtype), slot = self.pick(lasting), next(self.numbers)
        if (size, dtype) == (16, "int32") and self.random.random() < 0.5:
            return [f"Module.hand_over({slot}, {name})"]
        pointer = self.random.choice([f"{name}.data", f"T.address_of({name}[0])"])
        if self.random.random() < 0.3:
            return [
                f"p{slot}: T.handle = {pointer}",
                f'T.call_extern("int32", "submit", {slot}, p{slot}, {size})',
            ]
        return [f'T.call_extern("int32", "submit", {slot}, {pointer}, {size})']

    def wait(self, ready, depth):
        calls = [
            'Y[2] += T.call_extern("int32", "drain")',
            'T.call_extern("int32", "bump")',
            "Module.finish(Y)",
        ]
        return [self.random.choice(calls)]

    def nested(self, ready, depth):
        return [f"    {line}" for line in self.body(ready, depth + 1, self.random.randint(1, 4))]

    def branch(self, ready, depth):
        condition = f"(X[{self.random.randrange(40)}] + Y[3]) % 2 == 0"
        return [f"if {condition}:", *self.nested(ready, depth), "else:", *self.nested(ready, depth)]

    def loop(self, ready, depth):
        var = f"r{next(self.numbers)}"
        if self.random.random() < 0.25:
            return [f"{var}: T.int32 = 0", f"while {var} < 2:", *self.nested(ready, depth), f"    {var} += 1"]
        return [f"for {var} in range(2):", *self.nested(ready, depth)]

    def parallel(self, ready, depth):
        source, (new, lines) = self.pick(ready), self.declare(8)
        lines.append("for p in T.parallel(8):")
        for _ in range(self.random.randint(1, 3)):
            own, declaration = self.declare(here=True)
            lines += [f"    {declaration[0]}", f"    for i in range({own[1]}):"]
            lines.append(f"        {own[0]}[i] = {self.read(source, own[1])} + p")
            source = own
        ready.append(new)
        return [*lines, f"    {new[0]}[p] = {self.read(source, 8, 'p')}"]


def random_program(seed):
    return Generator(seed).program()
