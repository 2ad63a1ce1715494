"""Intrinsics for tests, with kernels in NumPy that see only the pointers and strides that they are given."""

from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest

from tests.support import as_module, assert_equal_arrays, assert_round_trips, interpret
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.errors import Source, TircError
from tirc.ir.equal import equal
from tirc.passes.tensorize import Tensorize
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule

EXAMPLES = Path(__file__).parents[2] / "examples" / "tensorize"
NPU = (EXAMPLES / "npu.tir").read_text()


def tile(memory, shape, strides):
    return np.lib.stride_tricks.as_strided(memory, shape, [it * memory.itemsize for it in strides])


def _gemm(a, b, c):
    c += a.astype(c.dtype) @ b.astype(c.dtype)
    return 0


def _copy(source, target):
    target[...] = source
    return 0


KERNELS = {
    "npu_gemm": lambda a, sa, b, sb, c, sc: _gemm(*(tile(m, (8, 8), (s, 1)) for m, s in ((a, sa), (b, sb), (c, sc)))),
    "any_gemm": lambda a, a0, a1, b, b0, b1, c, c0, c1: _gemm(tile(a, (4, 2), (a0, a1)), tile(b, (2, 3), (b0, b1)), tile(c, (4, 3), (c0, c1))),
    "packed_gemm": lambda a, b, c: _gemm(*(tile(m, (4, 4), (4, 1)) for m in (a, b, c))),
    "dma": lambda a, sa, c, sc: _copy(tile(a, (4, 4), (sa, 1)), tile(c, (4, 4), (sc, 1))),
}  # fmt: skip


def intrinsic(name, params, desc, impl=None):
    """A parameter is `A: 4x8 int8` and then any arguments of T.Buffer. By default it is its own implementation."""
    declared = []
    for param in params:
        label, shape, dtype, *rest = param.split(" ", 3)
        extents = "".join(f"{extent}, " for extent in shape.split("x") if extent)
        declared.append(f'{label} T.Buffer(({extents}), "{dtype}", {"".join(rest)})' if shape != "scalar" else f"{label} T.{dtype}")  # fmt: skip
    bodies = {"desc": desc, "impl": impl or desc}
    return "".join(
        f"@T.prim_func\ndef {name}_{role}({', '.join(declared)}):\n{indent(dedent(body).strip(), '    ')}\n"
        for role, body in bodies.items()
    )


def gemm_body(m, n, k):
    return f'for i, j, k in T.grid({m}, {n}, {k}):\n    C[i, j] += T.Cast("int32", A[i, k]) * T.Cast("int32", B[k, j])'


ANY = intrinsic(
    "any_gemm",
    [f'{name}: {shape} {dtype} strides=("{name}0", "{name}1")' for name, shape, dtype in (("A", "4x2", "int8"), ("B", "2x3", "int8"), ("C", "4x3", "int32"))],
    gemm_body(4, 3, 2),
    'T.call_extern("int32", "any_gemm", A.access_ptr("r"), A0, A1, B.access_ptr("r"), B0, B1, C.access_ptr("rw"), C0, C1)',
)  # fmt: skip
PACKED = intrinsic(
    "packed_gemm",
    [f'{param} scope="npu", offset_factor=16' for param in ("A: 4x4 int8", "B: 4x4 int8", "C: 4x4 int32")],
    gemm_body(4, 4, 4),
    'T.call_extern("int32", "packed_gemm", A.access_ptr("r"), B.access_ptr("r"), C.access_ptr("rw"))',
)
DMA = intrinsic(
    "dma",
    ['A: 4x4 int8 strides=("sa", 1), offset_factor=1', 'C: 4x4 int8 strides=("sc", 1), scope="npu", offset_factor=1'],
    "for i, j in T.grid(4, 4):\n    C[i, j] = A[i, j]",
    'T.call_extern("int32", "dma", A.access_ptr("r"), sa, C.access_ptr("w"), sc)',
)  # fmt: skip


def einsum(sizes, output, *inputs, dtypes=("int8", "int8", "int32"), value=None, init="0", order=None):
    """A block C over loops of these `sizes`. An operand is its indices, such as "h + r, c"."""
    names, stop = (
        list(order or sizes),
        {name: size - 1 for name, size in sizes.items() if isinstance(size, int)},
    )

    def extent(index):
        return str(sizes[index]) if index in sizes else str(eval(index, {}, stop) + 1)

    def element(name, indices):
        return f"{name}[{''.join(f'v{c}' if c in sizes else c for c in indices) or '()'}]"

    operands = [*zip("AB", inputs, dtypes, strict=False), ("C", output, dtypes[-1])]
    params = [f'{name}: T.Buffer(({"".join(f"{extent(it)}, " for it in indices.split(", ") if it)}), "{dtype}")' for name, indices, dtype in operands]  # fmt: skip
    *loads, c = (element(name, indices) for name, indices, _ in operands)
    a, b, *_ = [it if dtype == dtypes[-1] else f'T.Cast("{dtypes[-1]}", {it})' for it, dtype in zip(loads, dtypes, strict=False)] * 2  # fmt: skip
    kinds = "".join("S" if name in output else "R" for name in names)
    lines = [
        *([] if stop.keys() == sizes.keys() else ['N = TypeVar("N")']),
        "@T.prim_func",
        f"def main({', '.join(params)}):",
        f"    for {', '.join(names)} in T.grid({', '.join(str(sizes[it]) for it in names)}):",
        '        with T.sblock("C"):',
        f'            {", ".join(f"v{it}" for it in names)} = T.axis.remap("{kinds}", [{", ".join(names)}])',
        *(["            with T.init():", f"                {c} = {init}"] if init and "R" in kinds else []),
        f"            {c} = {(value or '{c} + {a} * {b}').format(a=a, b=b, c=c)}",
    ]
    return "\n".join(lines) + "\n"


def _sources(intrin):
    return (Source("intrin.tir", intrin),) if intrin else ()


def assert_computes_the_same(before, after, **inputs):
    assert_round_trips(after)
    assert_equal_arrays(
        interpret(before, **inputs), interpret(after, libs=KERNELS, **inputs), message=str(after)
    )


def tensorized(program, schedule, intrin="", *, strict_float=False, simulate=False, **inputs):
    sch = Schedule(as_module(program), intrin=_sources(intrin), strict_float=strict_float, simulate=simulate)
    after = replay(sch, schedule)
    assert_computes_the_same(program, after, **inputs)
    return after


def mismatch(program, schedule, intrin="", **options):
    with pytest.raises(TircError) as caught:
        replay(Schedule(as_module(program), intrin=_sources(intrin), **options), schedule)
    return str(caught.value)


def automatic(program, intrin="", *, use=(), block=(), capacity=None, strict_float=False, **inputs):
    """The result and the remarks. The schedule that it took must replay to the same program."""
    compilation = Compilation(Options(intrin=_sources(intrin), strict_float=strict_float))
    compilation.context.capacity = capacity or {}
    after = compilation.transform(as_module(program), [Tensorize(use, block)])
    assert_computes_the_same(program, after, **inputs)
    if steps := compilation.schedule_text():
        again = Schedule(as_module(program), intrin=_sources(intrin), strict_float=strict_float)
        assert equal(replay(again, steps), after), steps
    return after, "\n".join(map(str, compilation.context.remarks))
