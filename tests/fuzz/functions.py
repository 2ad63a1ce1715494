"""The float functions in vectors of any length, under guards and with strides. Their range is in floats.py."""

import random

from tests.fuzz.case import Case
from tests.fuzz.expressions import FLOATS
from tirc.ir.intrinsics import FLOAT_MATH

_NESTS = 3
#: What `copysign` makes of a NaN shows its sign, which has no one right value.
_NAMES = sorted(FLOAT_MATH.keys() - {"copysign"})


def _nest(rng, number):
    """Its parameters and its lines. Nothing follows the function, so its error stays as small as it is."""
    length = rng.choice([rng.randint(2, 17), rng.randint(2, 70), rng.choice([8, 16, 32, 48, 100, 130]), "n"])
    dtype, name = rng.choice([*FLOATS, "float32"]), rng.choice(_NAMES)
    held = dtype if rng.random() < 0.7 else rng.choice([*FLOATS, "int8", "uint16", "int32", "uint64"])
    a, b = f"A{number}", f"B{number}"
    loads = (f"{a}[{at}, {rng.choice(['k', 'k', 'k', 'k // 2', f'{length} - 1 - k'])}]" for at in range(3))
    operands = [f'T.Cast("{dtype}", {it})' for it in loads][: FLOAT_MATH[name]]
    if len(operands) > 1 and rng.random() < 0.3:
        operands[rng.randrange(2)] = f"T.{dtype}({rng.choice([0.0, 0.5, 1.0, 2.0, 3.0, -1.0, 10.0])})"
    guard = rng.choice(["", "", "", "k % 3 != 0", f"{a}[2, k] > 0", "k < n"])
    lines = [f"for k in {rng.choice(['range', 'T.vectorized', 'T.vectorized'])}({length}):"]
    lines += [f"if {guard}:"] * bool(guard) + [f"{b}[k] = T.{name}({', '.join(operands)})"]
    params = f'{a}: T.Buffer((3, {length}), "{held}"), {b}: T.Buffer(({length},), "{dtype}")'
    return params, "".join(f"{'    ' * (depth + 1)}{line}\n" for depth, line in enumerate(lines))


def random_functions(seed):
    rng = random.Random(seed)
    params, bodies = zip(*(_nest(rng, number) for number in range(_NESTS)), strict=True)
    head = f'n = TypeVar("n")\n@T.prim_func\ndef main({", ".join(params)}, N: T.Buffer((n,), "int8")):\n'
    return Case(head + "".join(bodies), {"n": rng.randint(0, 40)}, values="awkward", ulps=5)
