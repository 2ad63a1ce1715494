"""Random kernels whose thread loops may or may not be independent. Every temporary starts with values."""

import random

_AXES = ["threadIdx.x", "threadIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.y", "vthread.x", "blockIdx.y"]
_SIZE = 64


class _Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.names = random.Random(seed), [], 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def index(self, loops, *, wanted=0.8):
        """Most often a mixed-radix number of some of the loops, so that iterations stay apart."""
        rng, text = self.rng, "0"
        for name, extent, _ in loops:
            if rng.random() < wanted:
                text = f"({text}) * {extent} + {name}"
        return f"({text}{rng.choice(['', '', '', ' + 1', ' + 7'])}) % {_SIZE}"

    def place(self, buffer, loops, **options):
        return f"{buffer}[{'b, ' if buffer in 'OP' else ''}{self.index(loops, **options)}]"

    def value(self, loops, buffers, lets):
        rng = self.rng
        terms = [
            self.place(rng.choice(["A", "A", *buffers]), loops, wanted=0.7) for _ in range(rng.randint(1, 2))
        ]
        return " + ".join(terms + rng.sample(lets, min(len(lets), 1)))

    def condition(self, loops):
        if loops and self.rng.random() < 0.7:
            name, extent, _ = self.rng.choice(loops)
            return f"{name} {self.rng.choice(['<', '<', '==', '>='])} {self.rng.randrange(extent)}"
        return f"{self.place('A', loops, wanted=0.5)} % 2 == 0"

    def loop(self, depth, loops, axis, reduces=False):
        name, extent = self.name("i"), self.rng.choice([1, 2, 2, 3, 4, 4, 8])
        mark = ', annotations={"tirc.reduce": 1}' * reduces
        head = f'T.thread_binding({extent}, thread="{axis}"{mark})' if axis else f"T.serial({extent}{mark})"
        self.emit(depth, f"for {name} in {head}:")
        return [*loops, (name, extent, axis)]

    def reduction(self, depth, loops, buffers, lets):
        rng, target = self.rng, self.place(self.rng.choice(buffers), loops, wanted=0.95)
        inner = loops
        for axis in rng.sample([None, "threadIdx.x", "threadIdx.y", None], rng.randint(1, 3)):
            inner, depth = self.loop(depth, inner, axis, reduces=True), depth + 1
        if rng.random() < 0.4:
            self.emit(depth, f"if {self.condition(inner)}:")
            depth += 1
        if rng.random() < 0.5:
            firsts = [f"{it[0]} == 0" for it in inner[len(loops) :] if rng.random() < 0.9]
            self.emit(depth, f"if {' and '.join(firsts) or 'b >= 0'}:")
            self.emit(depth + 1, f"{target} = 3")
        term = self.value(inner, buffers[:1] * (rng.random() < 0.2), lets)
        self.emit(depth, rng.choice([f"{target} = {target} + {term}", f"{target} = T.max({target}, {term})"]))

    def fill(self, depth, buffer, source):
        """As a cooperative fetch does."""
        name = self.name("f")
        if axis := self.rng.choice([None, "threadIdx.x", "threadIdx.x", "threadIdx.y"]):
            self.emit(depth, f"for {name}_0 in range({_SIZE // 4}):")
            self.emit(depth + 1, f'for {name}_1 in T.thread_binding(4, thread="{axis}"):')
            name, depth = f"{name}_0 * 4 + {name}_1", depth + 1
        else:
            self.emit(depth, f"for {name} in range({_SIZE}):")
        self.emit(depth + 1, f"{buffer}[{name}] = A[({name} + {source}) % {_SIZE}]")

    def body(self, depth, loops, buffers, lets):
        rng = self.rng
        for _ in range(rng.randint(1, 3 if depth < 4 else 2)):
            kind = rng.choices(
                ["store", "loop", "if", "let", "alloc", "reduce", "refill"],
                [4, 7 if depth < 4 else 2 * (depth < 6), 1, 1, 1, 1.5, 1.5],
            )[0]
            if kind == "loop":
                self.body(depth + 1, self.loop(depth, loops, rng.choice([None, None, *_AXES])), buffers, lets)
            elif kind == "if":
                self.emit(depth, f"if {self.condition(loops)}:")
                self.body(depth + 1, loops, buffers, lets)
            elif kind == "reduce":
                self.reduction(depth, loops, buffers, lets)
            else:
                if kind == "let":
                    self.emit(
                        depth,
                        f"{(name := self.name('v'))}: T.let[T.int32] = {self.value(loops, buffers, lets)}",
                    )
                    lets = [*lets, name]
                elif kind == "alloc":
                    self.emit(depth, f'{(name := self.name("L"))} = T.alloc_local(({_SIZE},), "int32")')
                    self.fill(depth, name, self.index(loops, wanted=0.3))
                    buffers = [*buffers, name]
                elif kind == "refill":
                    self.fill(depth, "S", self.index([it for it in loops if not it[2]]))
                target = rng.choice([*buffers[1:], "O"] if rng.random() < 0.8 else buffers)
                sources = [it for it in buffers if it != target or rng.random() < 0.2]
                self.emit(
                    depth, f"{self.place(target, loops, wanted=0.95)} = {self.value(loops, sources, lets)}"
                )


def random_kernel(seed):
    writer = _Writer(seed)
    writer.emit(0, "@T.prim_func")
    results = ", ".join(f'{it}: T.Buffer((2, {_SIZE}), "int32")' for it in "OP")
    writer.emit(0, f'def main(A: T.Buffer(({_SIZE},), "int32"), {results}):')
    writer.emit(1, 'for b in T.thread_binding(2, thread="blockIdx.x"):')
    writer.emit(2, f'S = T.alloc_shared(({_SIZE},), "int32")')
    writer.fill(2, "S", "b")
    writer.body(2, [], ["S", "O", "P"], [])
    return "\n".join(writer.lines) + "\n"
