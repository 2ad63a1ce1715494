"""How the time of `tirc storage-rewrite` grows with the number of temporaries.

    python benchmarks/storage_scaling.py

Each kind of program is rewritten with 200 temporaries and with 2,000, inside this process, so start-up
does not flatter the ratio. It exits with 1 if a ratio is over 12.
"""

from __future__ import annotations

import gc
import random
import sys
from collections.abc import Callable, Iterator
from time import process_time

from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.driver.pipelines import storage_rewrite
from tirc.syntax import parse

COUNTS = 200, 2000
LIMIT = 12
RUNS = 3


def in_place(n: int) -> Iterator[str]:
    yield f"for i in range(64):\n        t{n}[i] = t{n - 1}[i] + 1"


def reversing(n: int) -> Iterator[str]:
    yield f"for i in range(64):\n        t{n}[i] = t{n - 1}[63 - i] + 1"


def skipping(n: int) -> Iterator[str]:
    earlier = max(n - random.Random(n).randint(2, 20), 0)
    yield f"for i in range(64):\n        t{n}[i] = t{n - 1}[63 - i] + t{earlier}[i]"


def blocks(n: int) -> Iterator[str]:
    yield f'for i in range(64):\n        with T.sblock("t{n}"):'
    yield "        vi = T.axis.spatial(64, i)"
    yield f"        t{n}[vi] = t{n - 1}[63 - vi] + 1"


def access_pointers(n: int) -> Iterator[str]:
    yield f'T.call_extern("int32", "f", t{n - 1}.access_ptr("r"), t{n}.access_ptr("w"))'


def kept_pointers(n: int) -> Iterator[str]:
    yield f'T.call_extern("int32", "f", T.address_of(t{n - 1}[0]), T.address_of(t{n}[0]))'


def program(stage: Callable[[int], Iterator[str]], count: int) -> str:
    lines = [f't{n} = T.alloc_buffer((64,), "int32")' for n in range(count)]
    lines.append("for i in range(64):\n        t0[i] = X[i]")
    lines += (line for n in range(1, count) for line in stage(n))
    lines.append(f"for i in range(64):\n        Y[i] = t{count - 1}[i]")
    header = '@T.prim_func\ndef main(X: T.Buffer((64,), "int32"), Y: T.Buffer((64,), "int32")):\n'
    return header + "".join(f"    {line}\n" for line in lines)


def seconds(text: str) -> float:
    module = parse(text)
    gc.collect()
    start = process_time()
    Compilation(Options()).run(module, storage_rewrite())
    return process_time() - start


def main() -> int:
    gc.set_threshold(1_000_000)  # as the command does
    print(f"{'program':18}{COUNTS[0]:>10}{COUNTS[1]:>10}{'ratio':>8}")
    worst = 0.0
    for stage in (in_place, reversing, skipping, blocks, access_pointers, kept_pointers):
        few, many = (min(seconds(program(stage, count)) for _ in range(RUNS)) for count in COUNTS)
        print(f"{stage.__name__:18}{few:>9.3f}s{many:>9.3f}s{many / few:>8.1f}", flush=True)
        worst = max(worst, many / few)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
