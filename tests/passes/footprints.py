"""For the tests of the storage passes: helpers, and seeded programs with oversized temporaries."""

import random
from math import prod

from tests.support import transform
from tirc.ir import Alloc, Const
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.check_loops import CheckLoops
from tirc.passes.drop_dead_stores import DropDeadStores
from tirc.passes.fold_storage import FoldStorage
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.shrink_buffers import ShrinkBuffers

SIZE = 5  # the value to give the symbolic size n
INPUT = 97  # elements of X
OUTPUT = 61  # elements of Y

#: Kernels that keep to their access pointers.
LIBS = {
    "total": lambda row, count: int(row[:count].sum()),
    "fill": lambda row, count, first: row.__setitem__(slice(count), range(first, first + count)),
}


def rewritten(program, **inputs):
    """The program with its temporaries as small as they get, and the remarks. Each step is run."""
    context = Context()
    passes = CheckBounds(), PlaceBuffers(), CheckLoops(), DropDeadStores(), ShrinkBuffers(), FoldStorage()
    module = transform(program, *passes, context=context, libs=LIBS, **inputs)
    return module, [remark.message for remark in context.remarks]


def sizes_of(module):
    """The elements of each temporary: a number, or else the text of its extents."""

    def size(shape):
        is_constant = all(isinstance(extent, Const) for extent in shape)
        return prod(extent.value for extent in shape) if is_constant else " x ".join(map(str, shape))

    allocs = (stmt for stmt in statements(module.entry().body) if isinstance(stmt, Alloc))
    return {alloc.buffer.name: size(alloc.buffer.shape) for alloc in allocs}


class _Temporary:
    """Rows and columns, addressed as such, through one flat index, or through a flat view."""

    def __init__(self, program, rows, columns):
        rng = program.rng
        self.name, self.rows, self.columns = program.name("t"), rows, columns
        self.style = rng.choice(["plain", "plain", "plain", "swapped", "flat", "flat", "view"])
        shapes = {"flat": f"(({rows}) * ({columns}),)", "swapped": f"({columns}, {rows})"}
        shape = shapes.get(self.style, f"({rows}, {columns})")
        program.head.append(f'{self.name} = T.alloc_buffer({shape}, "int32")')
        if self.style == "view":
            program.head.append(f"{self.name}v = {self.name}.view(({rows}) * ({columns}))")
        self.rng = rng

    def at(self, row, column):
        if self.style == "swapped":
            return f"{self.name}[{column}, {row}]"
        if self.style == "plain" or (self.style == "view" and self.rng.random() < 0.5):
            return f"{self.name}[{row}, {column}]"
        return f"{self.name}{'v' if self.style == 'view' else ''}[({row}) * ({self.columns}) + {column}]"

    def pointer(self, mode, row, count):
        return f'{self.name}.access_ptr("{mode}", offset=({row}) * ({self.columns}), extent={count})'


class _Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.symbolic = self.chance(0.2)
        self.head, self.lines, self.names = [], [], 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def chance(self, probability):
        return self.rng.random() < probability

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def loop(self, depth, extent, kinds=()):
        """Loops over range(extent): the depth inside them, and the index."""
        var, kind = self.name("i"), self.rng.choice(["range", "range", "range", *kinds])
        style = self.rng.choice(["up"] * 6 + ["down", "step", "tiled"]) if kind == "range" else "up"
        if style == "tiled":
            inner, factor = self.name("i"), self.rng.choice([2, 3, 4])
            self.emit(
                depth, f"for {var}, {inner} in T.grid(({extent} + {factor - 1}) // {factor}, {factor}):"
            )
            self.emit(depth + 1, f"if {var} * {factor} + {inner} < {extent}:")
            return depth + 2, f"({var} * {factor} + {inner})"
        bounds = {"down": f"{extent} - 1, -1, -1", "step": f"0, ({extent}) * 3, 3"}.get(style, extent)
        self.emit(depth, f"for {var} in {kind}({bounds}):")
        return depth + 1, f"({var} // 3)" if style == "step" else var

    def source(self, row, column):
        return f"X[(({row}) * 13 + ({column}) * 5 + {self.rng.randrange(9)}) % {INPUT}]"

    def output(self, depth, where, value):
        place = f"Y[({where}) % {OUTPUT}]"
        self.emit(depth, f"{place} = {place} * 3 + {value}")

    def fill(self, depth, target, row, value):
        """Stores a whole row."""
        if target.style != "swapped" and self.chance(0.08):
            pointer = target.pointer("w", row, target.columns)
            return self.emit(depth, f'T.call_extern("void", "fill", {pointer}, {target.columns}, {row})')
        depth, column = self.loop(depth, target.columns, ["T.vectorized", "T.parallel", "T.unroll"])
        place = target.at(row, column)
        if self.chance(0.2):
            self.emit(depth, f'with T.sblock("{self.name("b")}"):')
            self.emit(depth + 1, f"v = T.axis.spatial({target.columns}, {column})")
            depth, column, place = depth + 1, "v", target.at(row, "v")
        self.emit(depth, f"{place} = {value(row, column)}")
        if self.chance(0.15):
            self.emit(depth, f"{place} {self.rng.choice(['+=', '='])} {self.source(column, row)}")
        return None

    def pattern(self):
        """Where a consumer reads along one dimension: a count, a stride, taps, and the extent it needs."""
        rng = self.rng
        count, stride, dilation = rng.randint(1, 4), rng.choice([1, 1, 2, 3, 7, 10]), rng.choice([1, 1, 2, 5])
        taps = [rng.choice([0, 0, 3]) + tap * dilation for tap in range(rng.randint(1, 3))]
        if self.symbolic and self.chance(0.5):
            return "n", stride, taps, f"n * {stride} + {max(taps) + rng.choice([0, 4])}"
        return count, stride, taps, (count - 1) * stride + max(taps) + 1 + rng.choice([0, 0, 2, 9])

    def strided(self):
        """Producers that fill a box, of which a consumer reads a strided set."""
        (rows, down, dys, height), (columns, across, dxs, width) = self.pattern(), self.pattern()
        tiles, shift = self.rng.choice([(1, 0), (1, 0), (3, 1), (2, 4)])
        height = f"{height} + {(tiles - 1) * shift}"
        self.emit(0, f"for {(tile := self.name('o'))} in range({tiles}):")
        value = self.source
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            target = _Temporary(self, height, width)
            for _ in range(self.rng.choice([1, 1, 1, 2])):
                depth, row = self.loop(1, height, ["T.parallel"])
                if self.chance(0.1):
                    self.emit(
                        depth, f"if {self.rng.choice([self.source(row, 0) + ' % 2', row + ' % 2'])} == 0:"
                    )
                    self.fill(depth + 1, target, row, value)
                    self.emit(depth, "else:")
                    depth += 1
                self.fill(depth, target, row, value)
                if self.chance(0.1):
                    self.output(1, tile, target.at(0, 0))
            value = target.at if self.chance(0.85) else value
        depth, y = self.loop(1, rows)
        y = f"{tile} * {shift} + {y} * {down}"
        if target.style != "swapped" and self.chance(0.15):
            self.output(depth, y, f'T.call_extern("int32", "total", {target.pointer("r", y, 1)}, 1)')
        depth, x = self.loop(depth, columns)
        if self.chance(0.1):
            x = f"({self.source(y, x)} % {columns})"
        reads = [target.at(f"{y} + {dy}", f"{x} * {across} + {dx}") for dy in dys for dx in dxs]
        reads[0] = f"T.if_then_else({x} > 0, {reads[0]}, 1)" if self.chance(0.2) else reads[0]
        self.output(depth, f"({y}) * 7 + {x}", " + ".join(reads))

    def sliding(self):
        """A chain of stages that each keep a few rows, with a prologue and perhaps a reader after."""
        rng = self.rng
        steps, stride = "n" if self.symbolic else rng.randint(2, 9), rng.choice([1, 1, 1, 2, 3])
        columns = "n" if self.symbolic and self.chance(0.5) else rng.choice([1, 3, 4])
        halos = [rng.randint(0, 3) for _ in range(rng.choice([1, 1, 2, 3]))]
        height = f"{steps} * {stride} + {sum(halos)}"
        falls = self.chance(0.25)

        def turned(row):
            return f"({height} - 1 - ({row}))" if falls else f"({row})"

        def window(source, halo):
            def value(row, column):
                taps = sorted({0, halo, rng.randint(0, halo)})
                column = rng.choice([column, column, f"({columns} - 1 - {column})"])
                return " + ".join(source.at(f"{row} {'-' if falls else '+'} {tap}", column) for tap in taps)

            return value

        stages, value = [], self.source
        for number, halo in enumerate(halos):
            target = _Temporary(self, height, columns)
            stages.append((target, sum(halos[number:]), value))
            value = window(target, halo)
        for target, lead, produce in stages:
            self.emit(0, f"for {(row := self.name('p'))} in range({lead}):")
            self.fill(1, target, turned(row), produce)
        self.emit(
            0, f"for {(step := self.name('r'))} in {rng.choice(['range'] * 5 + ['T.unroll'])}({steps}):"
        )
        for target, lead, produce in stages:
            self.emit(1, f"for {(row := self.name('s'))} in {rng.choice(['range', 'T.parallel'])}({stride}):")
            self.fill(2, target, turned(f"{step} * {stride} + {row} + {lead}"), produce)
        first = turned(f"{step} * {stride}")
        if target.style != "swapped" and self.chance(0.2):
            pointer = target.pointer("r", first, columns)
            self.output(1, step, f'T.call_extern("int32", "total", {pointer}, {columns})')
        depth, column = self.loop(1, columns)
        self.output(depth, f"{step} * 5 + {column}", value(first, column))
        if self.chance(0.3):
            self.output(0, 0, target.at(turned(rng.choice([0, f"{height} - 1", f"{height} - 2"])), 0))

    def wavefront(self):
        """One nest that slides in both dimensions, and may read what it wrote."""
        rng = self.rng
        height, width = "n + 2" if self.symbolic else rng.randint(3, 8), rng.randint(3, 8)
        target = _Temporary(self, height, width)
        y, x = self.name("y"), self.name("x")
        self.emit(0, f"for {y}, {x} in T.grid({height}, {width}):")

        def earlier():
            dy = rng.randint(0, 2)
            dx = rng.randint(-1 if dy else 1, 2)
            inside = f"{y} >= {dy} and {x} >= {dx} and {x} - {dx} < {width}"
            return f"T.if_then_else({inside}, {target.at(f'{y} - {dy}', f'{x} - {dx}')}, 2)"

        self.emit(1, f"{target.at(y, x)} = {self.source(y, x)} + {earlier() if self.chance(0.5) else 0}")
        self.output(
            1, f"{y} * 9 + {x}", f"{earlier()} + {target.at(y, x) if self.chance(0.5) else earlier()}"
        )

    def threads(self):
        """Threads that fetch a shared tile step by step, together or in slices with a barrier after."""
        rng = self.rng
        steps, stride, halo = rng.randint(1, 4), rng.randint(1, 3), rng.randint(0, 2)
        apart, tile, (t, k) = rng.choice([1, 1, 4]), self.name("t"), (self.name("t"), self.name("k"))
        shape = f"({steps * stride + halo}, {apart + 1})"
        self.head.append(f'{tile} = T.alloc_buffer({shape}, "int32", scope="shared")')
        self.emit(0, f'for {t} in T.thread_binding(2, thread="threadIdx.x"):')
        self.emit(1, f"for {k} in range({steps}):")
        depth, row = self.loop(2, stride + halo)
        if self.chance(0.3):  # the halo is kept from the step before
            self.emit(depth, f"if {k} == 0 or {row} >= {halo}:")
            depth += 1
        in_slices = self.chance(0.4)
        depth, column = (depth, f"{t} * {apart}") if in_slices else self.loop(depth, apart + 1)
        self.emit(depth, f"{tile}[{k} * {stride} + {row}, {column}] = {self.source(f'{k} + {row}', column)}")
        if in_slices:
            self.emit(2, 'T.tvm_storage_sync("shared")')
        reads = [f"{tile}[{k} * {stride} + {tap}, (1 - {t}) * {apart}]" for tap in (0, stride + halo - 1)]
        self.output(2, f"{k} * 2 + {t}", " + ".join(reads))
        if in_slices:
            self.emit(2, 'T.tvm_storage_sync("shared")')

    def text(self):
        for _ in range(self.rng.choice([1, 1, 2])):
            self.rng.choice(
                [self.strided, self.strided, self.sliding, self.sliding, self.wavefront, self.threads]
            )()
        params = f'X: T.Buffer(({INPUT},), "int32"), Y: T.Buffer(({OUTPUT},), "int32")'
        params += ', N: T.Buffer((n,), "int32")' if self.symbolic else ""
        body = [*(["assert n > 1"] if self.symbolic else []), *self.head, *self.lines]
        head = ['n = TypeVar("n")'] if self.symbolic else []
        return "\n".join([*head, "@T.prim_func", f"def main({params}):", *("    " + it for it in body), ""])


def random_footprints(seed):
    """The text of a program and its sizes. A few read what they have not written."""
    program = _Program(seed)
    return program.text(), {"n": SIZE} if program.symbolic else {}
