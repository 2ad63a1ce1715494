"""Seeded random programs: chains of loop nests over integers, so that results compare exactly."""

import random

SIZE = 7  # the value to give the symbolic size n


class _Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.symbolic = rng.random() < 0.25
        self.rows = "n" if self.symbolic else rng.choice([1, 4, 6, 9])
        self.columns = rng.choice([3, 8, 12])
        self.lines = []
        self.names = 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def chance(self, probability):
        return self.rng.random() < probability

    def loop(self, depth, extent, kinds=()):
        var, kind = self.name("i"), self.rng.choice(["range", "range", *kinds])
        if kind == "range" and self.chance(0.1):
            self.emit(depth, f"for {var} in range({extent} - 1, -1, -1):")
        else:
            self.emit(depth, f"for {var} in {kind}({extent}):")
        return var

    def axis(self, depth, extent, kinds):
        """Loops that cover range(extent): the new depth, the index, and its guards."""
        if self.chance(0.6):
            return depth + 1, self.loop(depth, extent, kinds), []
        factor = self.rng.choice([2, 3, 4])
        outer = self.loop(
            depth, f"({extent} + {factor - 1}) // {factor}", [k for k in kinds if "vec" not in k]
        )
        index = f"{outer} * {factor} + {self.loop(depth + 1, factor, kinds)}"
        return depth + 2, f"({index})", [f"{index} < {extent}"]

    def plane(self, depth):
        if self.chance(0.25):
            depth, fused, guards = self.axis(
                depth, f"{self.rows} * {self.columns}", ["T.parallel", "T.vectorized"]
            )
            return depth, f"({fused} // {self.columns})", f"({fused} % {self.columns})", guards
        depth, row, outer = self.axis(depth, self.rows, ["T.parallel"])
        depth, column, inner = self.axis(depth, self.columns, ["T.vectorized", "T.unroll"])
        return depth, row, column, outer + inner

    def load(self, source, row, column):
        rng, shift = self.rng, self.rng.choice([-2, -1, 1, 2])
        return rng.choice([
            f"{source}[{row}, {column}]",
            f"{source}[{row}, {column}]",
            f"{source}[{row}, {self.columns - 1} - {column}]",
            f"{source}[{row}, ({column} * 2 + {shift}) % {self.columns}]",
            f"{source}[{row}, {column} // 2]",
            f"{source}[{row}, T.min(T.max({column} + {shift}, 0), {self.columns - 1})]",
            f"{source}[{row}, A[{row}, {column}] % {self.columns}]",
            f"T.if_then_else(0 <= {column} + {shift} and {column} + {shift} < {self.columns}, {source}[{row}, {column} + {shift}], 5)",
            f"T.if_then_else({row} + {shift} < 0 or {row} + {shift} >= {self.rows}, 7, {source}[{row} + {shift}, {column}])",
        ])  # fmt: skip

    def value(self, sources, row, column, depth=2):
        if not depth or self.chance(0.25):
            if self.chance(0.15):
                return self.rng.choice(
                    [row, column, f"({row} * 1103515245 + {column}) % 1000", f"T.Div({column} - 3, 2)"]
                )
            return self.load(self.rng.choice(sources), row, column)
        a, b = (self.value(sources, row, column, depth - 1) for _ in "ab")
        return self.rng.choice(
            [f"({a} + {b})", f"({a} * 3 - {b})", f"T.max({a}, {b})", f"T.Select({a} % 2 == 0, {b}, 1)"]
        )

    def stage(self, target, sources):
        """A nest that writes all of `target`."""
        depth, row, column, guards = self.plane(1)
        reduction = None
        if self.chance(0.35):
            terms = self.rng.choice([1, 3, 5])
            depth, reduction, more = self.axis(depth, terms, ["T.unroll"])
            guards += more
        self.emit(depth, f'with T.sblock("{self.name("b")}"):')
        self.emit(depth + 1, f"vi = T.axis.spatial({self.rows}, {row})")
        self.emit(depth + 1, f"vj = T.axis.spatial({self.columns}, {column})")
        if reduction:
            self.emit(depth + 1, f"vk = T.axis.reduce({terms}, {reduction})")
        if guards:
            self.emit(depth + 1, f"T.where({' and '.join(guards)})")
        if not reduction:
            return self.emit(depth + 1, f"{target}[vi, vj] = {self.value(sources, 'vi', 'vj')}")
        self.emit(depth + 1, "with T.init():")
        self.emit(depth + 2, f"{target}[vi, vj] = 1")
        term = self.value(sources, "vi", f"((vj + vk) % {self.columns})", 1)
        return self.emit(depth + 1, f"{target}[vi, vj] = {target}[vi, vj] + {term}")

    def update(self, target, sources):
        """A nest with no blocks that changes `target` in place, often with carried dependences."""
        depth, row, column, guards = self.plane(1)
        if guards:
            self.emit(depth, f"if {' and '.join(guards)}:")
            depth += 1
        if self.chance(0.4):
            self.emit(depth, f"{(held := self.name('x'))} = {self.value(sources, row, column, 1)}")
            self.emit(depth, f"if {self.rng.choice([f'{held} % 3 == 0', f'{column} > 1', f'{row} != 0'])}:")
            self.emit(depth + 1, f"{target}[{row}, {column}] = {held}")
            self.emit(depth + 1, f"{target}[{row}, {column}] += {held} // 2")
            self.emit(depth, "else:")
            depth += 1
        self.emit(depth, f"{target}[{row}, {column}] += {self.value([*sources, target], row, column, 1)}")

    def tiled_pair(self, scratch, target, sources):
        """A producer computed row by row inside its consumer, perhaps keeping the row before."""
        row = self.loop(1, self.rows, ["T.parallel"])
        slot = self.rng.choice([row, "0"])
        column = self.loop(2, self.columns, ["T.vectorized"])
        self.emit(3, f"{scratch}[{slot}, {column}] = {self.value(sources, row, column, 1)}")
        column = self.loop(2, self.columns, ["T.vectorized"])
        reach = self.rng.choice([0, 0, 1])
        other = f"{scratch}[{slot}, ({column} + 1) % {self.columns}]"
        if reach and slot == row and "-1, -1" not in self.lines[-4]:
            other = f"{scratch}[T.max({row} - 1, 0), {column}]"
        self.emit(3, f"{target}[{row}, {column}] = {scratch}[{slot}, {column}] * 2 + {other}")

    def text(self):
        shape, sources, temporaries = f'({self.rows}, {self.columns}), "int32"', ["A"], []
        count = self.rng.randint(1, 3)
        for position in range(count):
            target = "B" if position == count - 1 else self.name("t")
            temporaries += [target] if target != "B" else []
            if self.chance(0.3):
                temporaries.append(self.name("s"))
                self.tiled_pair(temporaries[-1], target, sources)
            else:
                self.stage(target, sources)
            if self.chance(0.3):
                self.update(target, sources)
            sources.append(target)
        head = ['n = TypeVar("n")'] if self.symbolic else []
        head += ["@T.prim_func", f"def main(A: T.Buffer({shape}), B: T.Buffer({shape})):"]
        head += [f"    {name} = T.alloc_buffer({shape})" for name in temporaries]
        return "\n".join([*head, *self.lines, ""])


def random_program(seed):
    """The text of a program and its sizes. Its loop kinds may be false, and it may read what is unset."""
    program = _Program(seed)
    return program.text(), {"n": SIZE} if program.symbolic else {}
