"""What this machine can do at best, measured with two small kernels that tirc compiles on the spot."""

from __future__ import annotations

from collections import Counter
from typing import Final, NamedTuple

from tirc.backend.inputs import random_arguments
from tirc.driver import api
from tirc.driver.timing import measure
from tirc.ir import DType

_SECONDS: Final = 0.05
_ROWS, _COLUMNS, _DEPTH, _REPEATS = 24, 64, 64, 64
_TASKS_EACH: Final = 4
_LEAST_WORDS: Final = 1 << 13
_MOST_BYTES: Final = 1 << 26

#: Its operands stay in the first cache, and its sums in registers.
_PRODUCTS: Final = """
@T.prim_func
def main(a: T.Buffer(({rows}, {depth}), "{a}"), b: T.Buffer(({depth}, {columns}), "{b}"),
         c: T.Buffer(({tasks}, {rows}, {columns}), "{c}")):
    for t in T.parallel({tasks}):
        for i, j, r, k in T.grid({rows}, {columns}, {repeats}, {depth}):
            with T.sblock("product"):
                vt, vi, vj, vr, vk = T.axis.remap("SSSRR", [t, i, j, r, k])
                c[vt, vi, vj] += T.Cast("{c}", a[vi, vk]) * T.Cast("{c}", b[vk, vj])
"""

_READS: Final = """
@T.prim_func
def main(a: T.Buffer(({tasks}, {words}), "int32"), c: T.Buffer(({tasks}, 16), "int32")):
    for t in T.parallel({tasks}):
        for i in range({words}):
            c[t, 0] += a[t, i]
"""


def _seconds(text: str, threads: int, target: str | None) -> float:
    module = api.parse(text)
    kernel = api.compile(module, opt=1, threads=threads, target=target)
    return measure(kernel, random_arguments(module, module.entry(), {}, {}, 0), _SECONDS).best


def peak_operations(operands: DType, threads: int, target: str | None) -> float:
    """Operations a second in multiply-adds, on `operands` or the nearest type that has instructions."""
    if operands.is_float:
        a = b = c = f"float{max(operands.bits, 32)}"
    elif operands.bits == 8:
        a, b, c = "uint8", "int8", "int32"
    else:
        a, b, c = f"int{operands.bits}", f"int{operands.bits}", f"int{max(operands.bits, 32)}"
    tasks = _TASKS_EACH * threads
    sizes = {"rows": _ROWS, "columns": _COLUMNS, "depth": _DEPTH, "repeats": _REPEATS, "tasks": tasks}
    seconds = _seconds(_PRODUCTS.format(a=a, b=b, c=c, **sizes), threads, target)
    return 2 * tasks * _ROWS * _COLUMNS * _DEPTH * _REPEATS / seconds


def peak_bytes(size: int, threads: int, target: str | None) -> float:
    """Bytes a second in reading about `size` of them again and again, from whichever cache holds them."""
    tasks = _TASKS_EACH * threads
    words = max(_LEAST_WORDS, min(size, _MOST_BYTES) // (4 * tasks) // 256 * 256)
    return 4 * tasks * words / _seconds(_READS.format(tasks=tasks, words=words), threads, target)


class Rate(NamedTuple):
    """So much of something in a second."""

    unit: str
    achieved: float
    peak: float


def rates(
    operations: Counter[DType] | None, size: int, seconds: float, threads: int, target: str | None
) -> list[Rate]:
    """Those of a call that takes `seconds` for its `operations`, if known, and `size` bytes of arguments."""
    found = []
    if operations:
        ((usual, _),) = operations.most_common(1)
        unit = "FLOP" if usual.is_float else "OP"
        found.append(Rate(unit, operations.total() / seconds, peak_operations(usual, threads, target)))
    return [*found, Rate("B", size / seconds, peak_bytes(size, threads, target))]
