"""The float functions over their whole range, through `tirc.compile`: `python -m tests.fuzz.floats --help`.

The references are those of the math library's tests: float64 for narrower types, and long double for float64.
"""

import sys

import click
import numpy as np

import tirc
from tests.backend.test_mathlib import EXACT, FLOATS, reference, samples, ulps
from tests.support import kernel
from tirc.ir.intrinsics import FLOAT_MATH

#: `fma` has tests of its own, against fractions.
FUNCTIONS = [name for name in FLOAT_MATH if name != "fma"]
_CHUNK = 1 << 16


def allowed(name, dtype):
    """In units of the last place. A 16-bit function is computed as float32, and rounded once more."""
    return 0.5 if name in EXACT else 0.51 if dtype.endswith("16") else 4


def operands(name, dtype, count):
    """About `count` tuples, in chunks. The first operand steps evenly through all the bit patterns of its type."""
    rng, bits = np.random.default_rng(0), 8 * np.dtype(dtype).itemsize
    step = max(2**bits // count, 1) | 1
    for start in range(0, 2**bits, step * _CHUNK):
        size = min(_CHUNK, -(-(2**bits - start) // step))
        first = (np.arange(size, dtype=f"uint{bits}") * step + start).view(dtype)
        if bits == 64:  # an even sweep is too thin where the functions change their ways
            first = np.concatenate([first[::2], samples(rng, dtype, size // 16)])
        yield (
            first,
            *(np.resize(samples(rng, dtype, size // 8 + 1), len(first)) for _ in range(FLOAT_MATH[name] - 1)),
        )


@np.errstate(all="ignore")
def worst(name, dtype, count, **options):
    """The greatest error in units of the last place, and the operands that give it."""
    names = "AB"[: FLOAT_MATH[name]]
    body = f"for i in T.vectorized(n):\n    Y[i] = T.{name}({', '.join(f'{it}[i]' for it in names)})"
    text = kernel(", ".join(f"{it}: n {dtype}" for it in f"{names}Y"), body)
    function, found = tirc.compile(text, cache=False, **options), (0, ())
    for args in operands(name, dtype, count):
        args = [np.where(it == it, it, it.dtype.type("nan")) for it in args]  # C treats signalling ones apart
        function(*args, result := np.empty_like(args[0]))
        errors = ulps(result, reference(name, *args))
        found = max(found, (float(errors.max()), tuple(float(it[errors.argmax()]) for it in args)))
    return found


@click.command()
@click.option("--bits", type=click.IntRange(16, 32), default=22, help="Try 2**BITS values of each wide type.")
@click.option("--target", default="host", help="The CPU to compile for.")
def main(bits, target):
    """Print each function's greatest error, in ulp. Exits with 1 if one is past its limit."""
    click.echo(f"{'':10}" + "".join(f"{dtype:>10}" for dtype in FLOATS))
    faults = []
    for name in FUNCTIONS:
        found = {dtype: worst(name, dtype, 2**bits, target=target) for dtype in FLOATS}
        click.echo(f"{name:10}" + "".join(f"{error:10.2f}" for error, _ in found.values()))
        faults += [f"{it} {name}{at}" for it, (error, at) in found.items() if error > allowed(name, it)]
    sys.exit("Past the limit: " + ", ".join(faults) if faults else 0)


if __name__ == "__main__":
    main()
