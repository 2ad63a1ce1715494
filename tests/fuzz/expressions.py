"""Random expressions of every type, as text. Each has one right value, whatever the back end.

So there is no function that is only within 4 ulp, and nothing that shows the sign or the payload of a NaN.
Nearly every index is in bounds and nearly every divisor is not zero; the rest must fail in every back end.
"""

from typing import NamedTuple

INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = ("float16", "bfloat16", "float32", "float64")
TYPES = (*INTEGERS, *FLOATS, "bool", "int32", "int32", "float32", "float32")

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_DIVISIONS = ("({} // {})", "({} % {})", "T.Div({}, {})", "T.truncmod({}, {})", "T.ceildiv({}, {})")
_ARITHMETIC = (*("({} + {})", "({} - {})", "({} * {})") * 2, "T.min({}, {})", "T.max({}, {})")
_ON_BOOLS = ("({} and {})", "({} or {})", "(not {})", "({} ^ {})", "({} == {})")
_ON_INTEGERS = ("({} & {})", "({} | {})", "({} ^ {})", "({} << {})", "({} >> {})", "(~{})", "T.popcount({})")
_ON_FLOATS = (
    *("({} / {})", "({} / {})", "T.fma({}, {}, {})", "T.fmod({}, {})", "({} // {})", "(-{})"),
    *(f"T.{name}({{}})" for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "round")),
)


class Array(NamedTuple):
    name: str
    shape: tuple[int | str, ...]
    dtype: str


class Counter(NamedTuple):
    """An exact expression that is at least 0 and less than `extent`."""

    text: str
    extent: int | str


class Scope(NamedTuple):
    arrays: tuple[Array, ...]
    counters: tuple[Counter, ...] = ()
    #: Names and their types.
    scalars: tuple[tuple[str, str], ...] = ()

    def plus(self, **more):
        return self._replace(**{name: (*getattr(self, name), *items) for name, items in more.items()})


def vector(dtype, lanes):
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def spread(text, lanes):
    return text if lanes == 1 else f"T.Broadcast({text}, {lanes})"


def element(array, indices):
    return f"{array.name}[{', '.join(indices) or '()'}]"


class Expressions:
    def __init__(self, rng, sizes, types):
        self.rng, self.sizes, self.types = rng, sizes, types
        self.may_fail, self.calls_out = self.chance(0.08), self.chance(0.12)

    def chance(self, probability):
        return self.rng.random() < probability

    def count(self, scope, depth=2):
        """An exact integer, of either sign."""
        rng = self.rng
        if not depth or self.chance(0.15):
            names = [it.text for it in scope.counters] * 4 + list(self.sizes)
            return rng.choice([*names, str(rng.randint(-3, 9))])
        a, b = self.count(scope, depth - 1), self.count(scope, depth - 1)
        number = rng.choice([-4, -3, -1, 1, 2, 2, 3, 4, 4, 5, 8])
        return rng.choice([
            f"({a} + {number})", f"({a} * {number} + {b})", f"({a} * {number} - {b})",
            rng.choice(_DIVISIONS).format(a, number), rng.choice(_DIVISIONS[:2]).format(a, abs(number)),
            rng.choice(_ARITHMETIC).format(a, b),
            rng.choice([
                f"({a} >> {abs(number) % 4})", f"({a} & {number})", f"({a} << 2)", f"({a} ^ {b})",
                f'T.Cast("{rng.choice(["int64", "int32", "int8", "uint8", "uint32"])}", {a})',
                f"T.Select({a} {rng.choice(_COMPARISONS)} {number}, {a}, {b})",
                f"({a} * {rng.choice([1103515245, 2**30, -(2**31) + 1])} % 1000)",
                rng.choice(_DIVISIONS).format(a, f"T.max({b}, 1)"),
            ]),
        ])  # fmt: skip

    def guard(self, scope, depth=1):
        """A condition on counters and sizes."""
        rng = self.rng
        if depth and self.chance(0.3):
            return rng.choice(_ON_BOOLS[:3]).format(
                self.guard(scope, depth - 1), self.guard(scope, depth - 1)
            )
        right = self.count(scope, 1) if self.chance(0.4) else rng.randint(0, 5)
        return f"({self.count(scope, rng.randint(0, 2))} {rng.choice(_COMPARISONS)} {right})"

    def index(self, scope, extent):
        rng = self.rng
        fitting = [it.text for it in scope.counters if it.extent == extent]
        if self.may_fail and self.chance(0.1):
            return rng.choice([self.count(scope, 1), f"{self.value(scope, 'int32', 0)} % ({extent} + 1)"])
        if fitting and self.chance(0.88):
            at, shift = rng.choice(fitting), rng.choice([-2, -1, 1, 2])
            others = [f"{extent} - 1 - {at}", f"{at} // 2", f"T.min(T.max({at} + {shift}, 0), {extent} - 1)"]
            return at if self.chance(0.75) else rng.choice(others)
        if self.chance(0.12):
            return f"{self.value(scope, rng.choice(['int8', 'int32', 'int64']), 0)} % ({extent})"
        return rng.choice(
            ["0", f"{extent} - 1", *[f"{self.count(scope, rng.randint(0, 1))} % ({extent})"] * 3]
        )

    def lanes_of(self, scope, array, lanes):
        """The indices of a vector access, and the mask that it needs, if any."""
        rng, (*outer, extent) = self.rng, array.shape
        indices, stride = [self.index(scope, it) for it in outer], rng.choice([1, 1, 1, 2, -1, 3, 0])
        base, reach = self.count(scope, 1), abs(stride) * (lanes - 1)
        if isinstance(extent, int) and reach < extent and self.chance(0.7):
            base = f"{base} % {extent - reach} + {reach * (stride < 0)}"
            return [*indices, f"T.Ramp({base}, {stride}, {lanes})"], None
        ramp = f'T.Ramp(T.Cast("int64", {base}), T.int64({stride}), {lanes})'
        if self.chance(0.3):
            return [*indices, f"{ramp} % ({extent})"], None
        return [*indices, ramp], f"0 <= {ramp} and {ramp} < {extent}"

    def load(self, scope, array, lanes):
        if lanes > 1 and array.shape:
            indices, mask = self.lanes_of(scope, array, lanes)
            if mask is None:
                return element(array, indices)
            return (
                f'T.masked_load("{vector(array.dtype, lanes)}", {array.name}, {", ".join(indices)}, {mask})'
            )
        indices = [self.index(scope, extent) for extent in array.shape]
        if not indices or self.chance(0.85):
            return spread(element(array, indices), lanes)
        axis = self.rng.randrange(len(indices))
        indices[axis] = at = f"{indices[axis]} + {self.rng.choice([-2, -1, 1, 3])}"
        inside = f"0 <= {at} and {at} < {array.shape[axis]}"
        return spread(
            f"T.if_then_else({inside}, {element(array, indices)}, {self.constant(array.dtype)})", lanes
        )

    def constant(self, dtype):
        rng = self.rng
        if dtype == "bool":
            return f"T.bool({self.chance(0.5)})"
        if self.chance(0.12):
            return f'T.{rng.choice(["min", "max"])}_value("{dtype}")'
        if dtype in FLOATS:
            choices = ["0.0", "-0.0", "1.0", "-1.0", "2.0", "0.5", "0.1", "3.0", '"inf"', '"-inf"', '"nan"']
        else:
            choices = [0, 1, 1, 2, 3, 7, 8, 31, 64, 127, *([] if dtype[0] == "u" else [-1, -1, -2, -8])]
        return f"T.{dtype}({rng.choice(choices)})"

    def leaf(self, scope, dtype, lanes):
        roll, rng = self.rng.random(), self.rng
        if roll < 0.2:
            return spread(self.constant(dtype), lanes)
        if roll < 0.35:
            text, found = self.count(scope), None
            if self.chance(0.2):
                text = f"({text} * {rng.choice([1103515245, 2**30])})"
            text = text if lanes == 1 else f"T.Ramp({text}, {rng.randint(-2, 3)}, {lanes})"
        elif roll < 0.6 and scope.scalars:
            name, found = rng.choice(scope.scalars)
            text = spread(name, lanes)
        else:
            array = rng.choice(
                [*scope.arrays, *scope.arrays[-1:], *(it for it in scope.arrays if it.dtype == dtype)]
            )
            text, found = self.load(scope, array, lanes), array.dtype
        return text if found == dtype else f'T.Cast("{vector(dtype, lanes)}", {text})'

    def value(self, scope, dtype, depth=2, lanes=1):
        rng, roll = self.rng, self.rng.random()

        def operand(of=dtype, width=lanes):
            return self.value(scope, of, depth - 1, width)

        def filled(form, of=dtype):
            first = operand(of)
            rest = (first if self.chance(0.08) else operand(of) for _ in range(form.count("{}") - 1))
            return form.format(first, *rest)

        if depth <= 0 or roll < 0.12:
            return self.leaf(scope, dtype, lanes)
        if roll < 0.2:
            return f'T.Cast("{vector(dtype, lanes)}", {operand(rng.choice(self.types))})'
        if roll < 0.3:
            condition = spread(self.guard(scope), lanes) if self.chance(0.4) else operand("bool")
            return filled(f"T.{rng.choice(['Select', 'if_then_else'])}({condition}, {{}}, {{}})")
        if roll < 0.36 and lanes > 1:
            picks = [rng.randrange(lanes + 2) for _ in range(lanes)]
            return f"T.Shuffle([{operand()}, {operand(width=2)}], {picks})"
        if roll < 0.5 and lanes == 1 and self.calls_out:
            call = rng.choice(['call_pure_extern("int32", "mix"', 'call_extern("int32", "tick"'])
            return f'T.Cast("{dtype}", T.{call}, {operand("int32")}))'
        if dtype == "bool":
            if self.chance(0.3):
                return filled(rng.choice(_ON_BOOLS))
            compared = rng.choice(self.types)
            is_nan = compared in FLOATS and self.chance(0.1)
            return filled("T.isnan({})" if is_nan else f"({{}} {rng.choice(_COMPARISONS)} {{}})", compared)
        if self.chance(0.55):
            return filled(rng.choice(_ARITHMETIC))
        if dtype in FLOATS:
            bits = f"uint{dtype[-2:]}"
            if self.chance(0.05):
                return f'T.reinterpret("{vector(dtype, lanes)}", {operand(bits)})'
            return filled(rng.choice(_ON_FLOATS))
        if self.chance(0.4):
            return rng.choice(_DIVISIONS).format(operand(), self.divisor(operand(), dtype, lanes))
        if dtype == "int32" and self.chance(0.2):
            if self.chance(0.5):
                return f"T.clz({operand(rng.choice(INTEGERS))})"
            return filled(f"T.q_multiply_shift({{}}, {{}}, 31, {rng.randint(-8, 0)})")
        return filled(rng.choice(_ON_INTEGERS))

    def divisor(self, any_value, dtype, lanes):
        if self.may_fail and self.chance(0.5):
            return any_value
        number = self.rng.choice([1, 2, 3, 8, 10, *([] if dtype[0] == "u" else [-1, -3, -4])])
        return self.rng.choice([spread(f"T.{dtype}({number})", lanes), f"({any_value} | T.{dtype}(1))"])
