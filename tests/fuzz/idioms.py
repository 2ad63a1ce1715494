"""Formulas for which processors have instructions of their own, in the loops where LLVM looks for them.

Random expressions almost never form a sum of absolute differences, a rounded average or a saturating cast. Yet
real programs do, and each has a rewrite of its own in LLVM. Some here are one constant or one sign off.
"""

import random

import numpy as np

from tests.fuzz.case import Case

#: Their sums have instructions of their own.
_SUMMED = (
    "{a}", "{a} * {b}", "{a} * {b}", "{a} * {a}", "{a} * {c}", "({a} - {b}) * ({a} - {b})", "T.abs({a} - {b})",
    "T.max({a}, {b}) - T.min({a}, {b})", "T.Select({a} > {b}, {a} - {b}, {b} - {a})", "T.popcount({a} ^ {b})",
)  # fmt: skip
_ON_INTEGERS = (
    *_SUMMED, "{a} * {b} + {a}", "({a} - {c}) * ({b} - {c})", "T.abs({a})", "{a} + {b}", "{a} - {b}",
    "({a} + {b} + {one}) >> {one}",
    "({a} + {b}) >> {one}", "({a} + {b} + {one}) // {two}", "({a} - {b}) >> {one}", "({a} * {b}) >> {shift}",
    "({a} * {b} + {half}) >> {shift}", "({a} * {b} * {two} + {half}) >> {shift}", "({a} + {half}) >> {shift}",
    "({a} * {c}) >> {shift}", "{a} << {shift}", "{a} << ({b} & {mask})", "{a} >> ({b} & {mask})",
    "({a} << {shift}) | ({a} >> {rest})", "({a} << {shift}) | ({b} >> {rest})", "({a} << {shift}) | {b}",
    "({a} << ({b} & {mask})) | ({a} >> (({zero} - {b}) & {mask}))", "({a} & {c}) | ({b} & ~{c})", "{a} & ({a} - {one})",
    "T.popcount({a} & {b})", 'T.Cast("{wide}", T.clz({a}))', "{a} // {c}", "{a} % {c}",
    "T.Div({a}, {c})", "T.Select({a} > {b}, {a} - {b}, {zero})", "T.max({a}, {b}) - {b}", "T.min({a}, ~{b}) + {b}",
    "T.Select({a} + {b} < {a}, {top}, {a} + {b})", "T.Select({b} < {zero}, {zero} - {a}, {a})",
    'T.Cast("{wide}", {a} == {b})', 'T.Cast("{wide}", {a} < {c})', 'T.Cast("{wide}", {a} > {b}) * {a}',
    'T.Cast("{wide}", {a} > {b}) - T.Cast("{wide}", {a} < {b})', "T.Select({a} > {c}, {a} * {b}, {zero})",
)  # fmt: skip
_ON_FLOATS = (
    "T.Select({a} < {b}, {a}, {b})", "T.Select({a} <= {b}, {b}, {a})", "T.Select({a} > {c}, {a}, {c})", "T.max({a}, {b})",
    "T.min(T.max({a}, {c}), {top})", "T.Select({a} < {zero}, -{a}, {a})", "T.fabs({a} - {b})", "T.round({a} * {c})",
    "T.floor({a} + {c})", "T.trunc({a})", "{a} * {b} - {c}", "-T.fma({a}, {b}, -{a})", "T.fma(-{a}, {b}, {c})", "{a} / {c}",
    "{one} / T.sqrt({a})", "{zero} - {a}", "{a} + {zero}", "T.Select(T.isnan({a}), {b}, {a})", "{a}", "{a} * {b}",
)  # fmt: skip
_FOLDS = (
    "{} + {}", "{} + {}", "{} - {}", "{} * {}", "T.max({}, {})", "T.min({}, {})", "{} & {}", "{} | {}", "{} ^ {}",
)  # fmt: skip
_LENGTHS = (2, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32, 64, 64, 128, 3, 12, 24, 37, 48, 100)
_FLOATS = ("float16", "bfloat16", "float32", "float32", "float64")
_NESTS = 8


class _Nest:
    """One formula over two arrays of its own, and the lines that store its results in a third."""

    def __init__(self, rng, number):
        self.rng, self.names = rng, [f"{name}{number}" for name in "ABC"]
        self.rows, self.length = rng.choice([1, 2, 3]), rng.choice(_LENGTHS)
        is_sum = rng.random() < 0.35
        self.is_float = not is_sum and rng.random() < 0.2
        self.bits = rng.choice([8, 8, 8, 16] if is_sum else [8, 8, 16, 16, 32, 64])
        if self.is_float:
            self.types, self.wide = [rng.choice([*_FLOATS, self.integer(self.bits)])] * 2, rng.choice(_FLOATS)
        else:
            first = self.integer(self.bits)
            self.types = [first, rng.choice([first, self.integer(self.bits)])]
            wider = min(self.bits * rng.choice([2, 4, 4, 8] if is_sum else [1, 1, 2, 2, 4, 8]), 64)
            self.wide = f"{rng.choice(['', '', 'u'])}int{wider}"
        self.result = self.wide
        self.form = rng.choice(_ON_FLOATS if self.is_float else _SUMMED if is_sum else _ON_INTEGERS)
        self.numbers = self.float_numbers() if self.is_float else self.integer_numbers()
        if not is_sum and rng.random() < 0.45:
            self.narrow()
        self.fold = _FOLDS[0] if is_sum else rng.choice(_FOLDS[:6] if "float" in self.result else _FOLDS)
        self.folds = 1 if is_sum else 0.5

    def integer(self, bits):
        return f"{self.rng.choice(['', 'u'])}int{bits}"

    def float_numbers(self):
        return {
            "zero": 0.0,
            "one": 1.0,
            "top": 127.0,
            "c": self.rng.choice([0.0, -0.0, 0.5, 2.0, 3.0, -128.0]),
        }

    def integer_numbers(self):
        rng, info = self.rng, np.iinfo(self.wide)
        shift = min(rng.choice([self.bits, self.bits, self.bits - 1, 1, 4, 7, 8, 15]), info.bits - 1)
        factor = rng.choice([2, 3, 7, 10, 64, 127, 128, 255, 256, 32767, 32768, 65535, -1, -3, -128, -32768])
        numbers = {"zero": 0, "one": 1, "two": 2, "top": info.max, "mask": info.bits - 1}
        numbers |= {"shift": shift, "rest": info.bits - shift, "half": 1 << shift - 1}
        return numbers | {"c": min(max(factor, info.min), info.max) or 5}

    def narrow(self):
        """The result is cast down, and mostly clamped first to its type, or nearly to it."""
        rng = self.rng
        self.result = self.integer(rng.choice([self.bits, self.bits, 8, 16]))
        own = np.iinfo(self.result)
        held = np.iinfo("int16" if self.is_float else self.wide)
        low, high = max(own.min, held.min), min(own.max, held.max)
        self.numbers |= {"low": low + (rng.random() < 0.15), "high": high - (rng.random() < 0.15)}
        clamps = ["T.min(T.max(@, {low}), {high})", "T.max(T.min(@, {high}), {low})", "T.min(@, {high})", "@"]
        self.form = f'T.Cast("{{result}}", {rng.choice(clamps).replace("@", self.form)})'

    def term(self, row, column, lanes=1):
        def typed(dtype):
            return dtype if lanes == 1 else f"{dtype}x{lanes}"

        def number(value):
            text = f"T.{self.wide}({value})"
            return text if lanes == 1 else f"T.Broadcast({text}, {lanes})"

        a, b = (f'T.Cast("{typed(self.wide)}", {name}[{row}, {column}])' for name in self.names[:2])
        numbers = {name: number(value) for name, value in self.numbers.items()}
        return f"({self.form.format(a=a, b=b, wide=typed(self.wide), result=typed(self.result), **numbers)})"

    def mapped(self):
        loop = self.rng.choice(["range", "T.vectorized"])
        store = f"{self.names[2]}[i, k] = {self.term('i', 'k')}"
        return [f"for i in range({self.rows}):", f"    for k in {loop}({self.length}):", f"        {store}"]

    def reduced(self, results, terms, row, column, place):
        """A block of `results` sums, each of `terms` terms."""
        target = f"{self.names[2]}[{place}]"
        init = ["with T.init():", f"    {target} = T.{self.result}(1)"] * (self.rng.random() < 0.7)
        block = [
            'i, j, k = T.axis.remap("SSR", [i_, j_, k_])',
            *init,
            f"{target} = {self.fold.format(target, self.term(row, column))}",
        ]
        return [
            f"for i_, j_, k_ in T.grid({results[0]}, {results[1]}, {terms}):",
            f'    with T.sblock("{self.names[2]}"):',
            *(f"        {line}" for line in block),
        ]

    def along_rows(self):
        return self.reduced((self.rows, 1), self.length, "i", "k", "i, j")

    def down_columns(self):
        return self.reduced((1, self.length), self.rows, "k", "j", "i, j")

    def in_groups(self):
        group = min(self.rng.choice([2, 2, 4, 4, 8]), self.length)
        return self.reduced((self.rows, self.length // group), group, "i", f"j * {group} + k", "i, j")

    def in_a_plain_loop(self):
        target = f"{self.names[2]}[i, 0]"
        update = f"{target} = {self.fold.format(target, self.term('i', 'k'))}"
        return [f"for i, k in T.grid({self.rows}, {self.length}):", f"    {update}"]

    def written_out(self):
        group = min(self.rng.choice([2, 2, 4, 8, 16]), self.length)
        terms = [self.term("i", f"j * {group} + {at}") for at in range(group)]
        is_tree = self.rng.random() < 0.5
        while len(terms) > 1:
            terms.insert(len(terms) * is_tree, f"({self.fold.format(terms.pop(0), terms.pop(0))})")
        return [
            f"for i, j in T.grid({self.rows}, {self.length // group}):",
            f"    {self.names[2]}[i, j] = {terms[0]}",
        ]

    def as_a_vector(self):
        """Its lanes are folded by halves, or by neighbours, as far as chance has it."""
        lanes = 1 << min(self.length, 64).bit_length() - 1
        value, by_halves, lines = self.term("i", f"T.Ramp(0, 1, {lanes})", lanes), self.rng.random() < 0.7, []
        while lanes > 1 and self.rng.random() < 0.9:
            name, half = f"v{lanes}", lanes // 2
            lines.append(f"{name} = {value}")
            picks = [range(half), range(half, lanes)] if by_halves else [range(at, lanes, 2) for at in (0, 1)]
            value, lanes = self.fold.format(*(f"T.Shuffle([{name}], {list(it)})" for it in picks)), half
        lines.append(f"{self.names[2]}[i, {f'T.Ramp(0, 1, {lanes})' if lanes > 1 else 0}] = {value}")
        return [f"for i in range({self.rows}):", *(f"    {line}" for line in lines)]

    def params(self):
        shape = (self.rows, self.length)
        return [
            f'{name}: T.Buffer({shape}, "{dtype}")'
            for name, dtype in zip(self.names, [*self.types, self.result], strict=True)
        ]

    def lines(self):
        ways = {self.along_rows: 5, self.down_columns: 1, self.in_groups: 2}
        ways |= {self.in_a_plain_loop: 2, self.written_out: 2, self.as_a_vector: 2}
        if self.rng.random() >= self.folds:
            return self.mapped()
        return self.rng.choices(list(ways), list(ways.values()))[0]()


def random_idioms(seed):
    """Several nests that share nothing, since most of a build's time is the same for one."""
    rng = random.Random(seed)
    nests = [_Nest(rng, number) for number in range(_NESTS)]
    params = ", ".join(param for nest in nests for param in nest.params())
    body = "".join(f"    {line}\n" for nest in nests for line in nest.lines())
    strict = any("float" in nest.result for nest in nests)
    return Case(f"@T.prim_func\ndef main({params}):\n{body}", values="wide", strict_float=strict)
