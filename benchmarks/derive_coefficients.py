"""Derive the polynomials and constants of the math library, and print its `tables.py`. Needs mpmath.

    python benchmarks/derive_coefficients.py > tirc/backend/llvm/mathlib/tables.py

Each polynomial minimises the relative error of the function that it serves, by Remez exchange.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from mpmath import mp, mpf

mp.prec = 200
GRID = 1200
Real = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A polynomial P near `target` on an interval. An error in P, times `weight`, is the relative error."""

    name: str
    meaning: str
    target: Real
    weight: Real
    interval: tuple[float, float]
    #: The number of coefficients, by the width of the floats that evaluate them.
    terms: dict[int, int]


def remez(fit: Fit, terms: int) -> tuple[list[mpf], mpf]:
    """The best coefficients, lowest first, and their largest weighted error."""
    low, high = fit.interval
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * GRID)) ** 2 for i in range(GRID)]
    targets, weights = [fit.target(x) for x in grid], [abs(fit.weight(x)) for x in grid]
    nodes = [(2 * i + 1) * GRID // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        rows = [[grid[n] ** k for k in range(terms)] + [(-1) ** i / weights[n]] for i, n in enumerate(nodes)]
        *coefficients, level = mp.lu_solve(rows, [targets[n] for n in nodes])
        errors = [
            w * (t - mp.polyval(coefficients[::-1], x))
            for x, t, w in zip(grid, targets, weights, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.001 * abs(level):
            return coefficients, max(sizes)
        runs = groupby(range(GRID), key=[error > 0 for error in errors].__getitem__)
        nodes = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(nodes) > terms + 1:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)


def exponential(name: str, base: str, log_base: mpf, terms: dict[int, int]) -> Fit:
    reach = 0.5002 * mp.ln2 / log_base
    return Fit(
        name,
        f"{base}**r = 1 + r P(r)",
        lambda r: mp.expm1(r * log_base) / r,
        lambda r: r / mp.exp(r * log_base),
        (-reach, reach),
        terms,
    )


def odd(name: str, function: Real, reach: float, terms: dict[int, int]) -> Fit:
    return Fit(
        name,
        f"{name.lower()}(r) = r + r z P(z), z = r r",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, reach**2),
        terms,
    )


def error_function(name: str, reach: float, terms: dict[int, int]) -> Fit:
    return Fit(
        name,
        "erf(a) = 1 - (1 + v / 4) ** -4, v = a + a P(a)",
        lambda a: 4 * (mp.erfc(a) ** -0.25 - 1) / a - 1,
        lambda a: a * mp.erfc(a) ** 1.25 / mp.erf(a),
        (0, reach),
        terms,
    )


FITS = (
    exponential("EXP", "e", mpf(1), {32: 5, 64: 11}),
    exponential("EXP2", "2", mp.ln2, {32: 5, 64: 11}),
    exponential("EXP2_SHORT", "2", mp.ln2, {64: 6}),
    exponential("EXP10", "10", mp.ln10, {64: 12}),
    Fit(
        "EXPM1",
        "e**r - 1 = r + r r P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        (-0.3467, 0.3467),
        {32: 5, 64: 11},
    ),
    error_function("ERF32", 4, {32: 11}),
    error_function("ERF64", 6.1, {64: 26}),
    Fit(
        "LOG",
        "log(1 + f) = f + f f P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        (-0.25, 0.5),
        {32: 8},
    ),
    Fit(
        "LOG2_SHORT",
        "log2(1 + f) = f P(f)",
        lambda f: mp.log1p(f) / mp.ln2 / f,
        lambda f: f * mp.ln2 / mp.log1p(f),
        (-0.25, 0.5),
        {64: 12},
    ),
    odd("ATANH", mp.atanh, 0.2001, {64: 7}),
    Fit(
        "ATANH_TAIL",
        "atanh(s) = s + s z / 3 + s z z P(z), z = s s",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2,
        (0, 0.2001**2),
        {64: 8},
    ),
    odd("SIN", mp.sin, 0.8, {32: 3, 64: 6}),
    Fit(
        "COS",
        "cos(r) = 1 + z P(z), z = r r",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, 0.8**2),
        {32: 4, 64: 7},
    ),
    odd("ASIN", mp.asin, 0.5, {32: 5, 64: 12}),
    odd("ATAN", mp.atan, 1, {32: 8, 64: 20}),
)


def pieces(value: mpf, *widths: int) -> list[mpf]:
    """Numbers of the given numbers of bits that add up to nearly `value`."""
    parts: list[mpf] = []
    for width in widths:
        rest = value - sum(parts)
        with mp.workprec(width):
            parts.append(+rest)
    return parts


def spell(numbers: list[mpf], bits: int) -> str:
    """A tuple of the shortest literals that give these floats, a few to a line."""
    texts = [str(np.dtype(f"float{bits}").type(float(number))) for number in numbers]
    lines = [", ".join(texts[i : i + 4]) for i in range(0, len(texts), 4)]
    return "(" + ",\n         ".join(lines) + ")"


def print_table(name: str, comment: str, rows: dict[int, list[mpf]]) -> None:
    print(f"\n#: {comment}\n{name}: Table = {{")
    for bits, numbers in rows.items():
        print(f"    {bits}: {spell(numbers, bits)},")
    print("}")


def main() -> None:
    print('"""Polynomials, lowest power first, and constants, by the width of the floats that use them.\n')
    print('Written by benchmarks/derive_coefficients.py.\n"""\n')
    print("# fmt: off\nTable = dict[int, tuple[float, ...]]")
    for fit in FITS:
        found = {bits: remez(fit, terms) for bits, terms in fit.terms.items()}
        errors = " and ".join(f"{float(error):.1e}" for _, error in found.values())
        rows = {bits: coefficients for bits, (coefficients, _) in found.items()}
        print_table(fit.name, f"{fit.meaning}. Relative error {errors}.", rows)
    exact = "in pieces, so that multiples of all but the last are exact."
    print_table("LN2", f"log(2) {exact}", {32: pieces(mp.ln2, 15, 24), 64: pieces(mp.ln2, 41, 53)})
    print_table("LOG10_2", f"log10(2) {exact}", {64: pieces(mp.log10(2), 41, 53)})
    print_table("HALF_PI", f"pi / 2 {exact}", {64: pieces(mp.pi / 2, 33, 33, 33, 53)})
    fused = {32: pieces(mp.pi / 2, 24, 24, 24), 64: pieces(mp.pi / 2, 53, 53, 53)}
    print_table("HALF_PI_FUSED", "pi / 2 in pieces of full width.", fused)
    print_table("THIRD", "1 / 3 in pieces of full width.", {64: pieces(mpf(1) / 3, 53, 53)})
    print(f"\n#: pi / 2, times 2**62.\nHALF_PI_FIXED = {int(mp.nint(mp.pi * 2**61)):#x}")
    with mp.workprec(1300):
        digits = f"{int(2 / mp.pi * 2**1158):x}"
    print("\n#: 2 / pi, times 2**1158.\nTWO_OVER_PI_FIXED = int(")
    for start in range(0, len(digits), 100):
        print(f'    "{digits[start : start + 100]}"')
    print("    , 16)")


if __name__ == "__main__":
    main()
