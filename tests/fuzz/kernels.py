"""Random kernels that use the whole language, a few statements at a time."""

import random
from itertools import count
from math import prod

from tests.fuzz.case import Case
from tests.fuzz.expressions import FLOATS, TYPES, Array, Counter, Expressions, Scope, element

_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 35)
#: Vectors of several registers, some of which fill only a part of the next power of two.
_LONG = (12, 20, 24, 32, 48, 64, 65, 100, 128, 150)
_KINDS = ("range",) * 5 + ("T.parallel", "T.vectorized") * 2 + ("T.unroll",)


def externs():
    """`mix` is pure. What `tick` gives depends on every call before it, so their number and order show."""
    state = [1]

    def tick(value):
        state[0] = (state[0] * 31 + value) % 1009
        return state[0]

    return {"mix": lambda value: (value * 7 + 3) % 101, "tick": tick}


def _under(headers, body):
    for header in headers[::-1]:
        body = [header, *(f"    {line}" for line in body)]
    return body


def _tuple(items):
    return f"({''.join(f'{it}, ' for it in items)})"


def _layout(array):
    return f'{_tuple(array.shape)}, "{array.dtype}"'


class _Kernel(Expressions):
    def __init__(self, rng, symbols="nm"):
        sizes = {name: rng.choice([*_EXTENTS, *_EXTENTS, 0]) for name in symbols if rng.random() < 0.25}
        super().__init__(rng, sizes, rng.choices(TYPES, k=3))
        self.extents = [*sizes, *rng.choices(_EXTENTS, k=2 - len(sizes))]
        self.strict_float = self.chance(0.4)
        self.numbers, self.functions = count(), []

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def array(self, stem):
        shape = self.rng.choices(self.extents, k=self.rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 2]))
        shape += [self.rng.choice([1, 2, 3])] * self.chance(0.1)
        return Array(self.name(stem), tuple(shape), self.rng.choice(self.types))

    def parameter(self, array):
        strides = ""
        if array.shape and self.chance(0.2):
            step, found = self.rng.choice([1, 1, 2]), {}
            for axis in self.rng.sample(range(len(array.shape)), len(array.shape)):
                found[axis], step = step, f"({array.shape[axis]} + {self.rng.randint(1, 3)}) * {step}"
            strides = f", strides={_tuple(found[axis] for axis in sorted(found))}"
        return f"{array.name}: T.Buffer({_layout(array)}{strides})"

    def sweep(self, extent, kinds=_KINDS):
        """The headers of loops that visit all of range(extent), and the counter."""
        rng, var, roll = self.rng, self.name("i"), self.rng.random()
        kind = rng.choice(kinds)
        if kind == "T.unroll" and (isinstance(extent, str) or extent > 4):
            kind = "range"
        if roll < 0.65:
            return [f"for {var} in {kind}({extent}):"], Counter(var, extent)
        if roll < 0.72:
            return [f"for {var} in range({extent} - 1, -1, -1):"], Counter(var, extent)
        if roll < 0.82:
            start, step = rng.randint(-3, 3), rng.choice([1, 2, 3, -2])
            header = f"for {var} in {kind}({start}, {start} + {extent} * {step}, step={step}):"
            return [header], Counter(f"(({var} - {start}) // {step})", extent)
        inner, factor = self.name("i"), rng.choice([2, 3, 4, 8][: 2 if kind == "T.unroll" else 4])
        at = f"({var} * {factor} + {inner})"
        outer = f"for {var} in {rng.choice(['range', kind.replace('vectorized', 'parallel')])}"
        headers = f"{outer}(T.ceildiv({extent}, {factor})):", f"for {inner} in {kind}({factor}):"
        return [*headers, f"if {at} < {extent}:"], Counter(at, extent)

    def sweeps(self, shape):
        if len(shape) == 2 and self.chance(0.15):
            rows, columns = shape
            headers, (at, _) = self.sweep(f"({rows} * {columns})")
            return headers, [Counter(f"({at} // {columns})", rows), Counter(f"({at} % {columns})", columns)]
        found = [self.sweep(extent) for extent in shape]
        order = self.rng.sample(found, len(found)) if self.chance(0.2) else found
        return [header for headers, _ in order for header in headers], [counter for _, counter in found]

    def block(self, scope, spatial, reducing=()):
        """Its header, the lines that bind its axes, their counters, and its scope, which has no others."""
        counters = [Counter(self.name("v"), it.extent) for it in (*spatial, *reducing)]
        lines = [
            f"{own.text} = T.axis.{'reduce' if it in reducing else 'spatial'}({it.extent}, {it.text})"
            for own, it in zip(counters, (*spatial, *reducing), strict=True)
        ]
        return (
            f'with T.sblock("{self.name("b")}"):',
            lines,
            counters,
            scope._replace(counters=tuple(counters)),
        )

    def nest(self, shape):
        """As `sweeps`, but often as plain as TVM writes it, which is what -O2 and schedules take up."""
        if not shape or self.chance(0.5):
            return self.sweeps(shape)
        counters = [Counter(self.name("i"), extent) for extent in shape]
        return [f"for {it.text} in range({it.extent}):" for it in counters], counters

    def fill(self, scope, target):
        """Writes all of `target`."""
        if self.chance(0.3):
            return self.reduction(scope, target)
        headers, counters = self.nest(target.shape)
        lines, inner = [], scope.plus(counters=counters)
        if self.chance(0.6):
            header, lines, axes, inner = self.block(scope, [*scope.counters, *counters])
            headers, counters = [*headers, header], axes[len(scope.counters) :]
        place = element(target, [it.text for it in counters])
        return _under(
            headers, [*lines, f"{place} = {self.value(inner, target.dtype, self.rng.randint(1, 3))}"]
        )

    def reduction(self, scope, target):
        rng, dtype, rank = self.rng, target.dtype, len(target.shape)
        headers, counters = self.nest((*target.shape, rng.choice(self.extents)))
        header, lines, axes, inner = self.block(scope, [*scope.counters, *counters[:rank]], counters[rank:])
        place = element(target, [it.text for it in axes[len(scope.counters) : -1]])
        start, term = self.constant(dtype), self.value(inner, dtype, rng.randint(0, 2))
        folds = ["{0} + {1}"] * 4 + ["{0} * {1}", "T.max({0}, {1})", "T.min({1}, {0})", "{0} * {0} - {1}"]
        fold = rng.choice(["{} and {}", "{} or {}", "{} ^ {}"] if dtype == "bool" else folds)
        if dtype in FLOATS and not self.strict_float and fold in folds[:5]:  # exact in any order
            small = f'T.Cast("{dtype}", {self.value(inner, "int32", 1)} % 3)'
            start, term, fold = f"T.{dtype}(1)", rng.choice([small, f"{small} * {small}"]), folds[0]
        lines += ["with T.init():", f"    {place} = {start}", f"{place} = {fold.format(place, term)}"]
        return _under([*headers, header], lines)

    def store(self, scope):
        target = self.rng.choice(scope.arrays[1:])
        if target.shape and self.chance(0.15):
            lanes = self.rng.choice([2, 3, 4, 4, 8, 16])
            (indices, mask), value = (
                self.lanes_of(scope, target, lanes),
                self.value(scope, target.dtype, 2, lanes),
            )
            if mask is None:
                return [f"{element(target, indices)} = {value}"]
            return [f"T.masked_store({target.name}, {value}, {', '.join(indices)}, {mask})"]
        place = element(target, [self.index(scope, extent) for extent in target.shape])
        operator = "+=" if target.dtype != "bool" and self.chance(0.4) else "="
        dtype = self.rng.choice(self.types) if self.chance(0.15) else target.dtype
        return [f"{place} {operator} {self.value(scope, dtype)}"]

    def condition(self, scope):
        return self.guard(scope) if self.chance(0.6) else self.value(scope, "bool", 1)

    def loop(self, scope, depth):
        rng, extent, var = self.rng, self.rng.choice(self.extents), self.name("i")
        if self.chance(0.6):
            headers, counter = self.sweep(extent)
        else:
            start = rng.choice(["0", "1", f"T.max({self.count(scope, 1)}, 0)"])
            stop = rng.choice([extent, f"T.min({self.count(scope, 1)}, {extent})", self.index(scope, extent)])
            headers, counter = (
                [f"for {var} in range({start}, {stop}, {rng.choice([1, 1, 2, 3])}):"],
                Counter(var, extent),
            )
        inner = scope.plus(counters=[counter])
        parts = [self.statement(inner, depth - 1) for _ in range(rng.choice([1, 1, 1, 2]))]
        if self.chance(0.1) and "range" in headers[0] and len(headers) == 1:
            parts.insert(
                rng.randint(0, 1),
                _under([f"if {self.condition(inner)}:"], [rng.choice(["break", "continue"])]),
            )
        return _under(headers, [line for part in parts for line in part])

    def threads(self, scope, depth):
        """Threads fill a shared array together, and read it after a barrier."""
        shared = Array(self.name("s"), (self.rng.choice([2, 4, 5]),), self.rng.choice(self.types))
        thread, target = Counter(self.name("t"), shared.shape[0]), self.rng.choice(scope.arrays[1:])
        inner = Scope(scope.arrays[:1], (*scope.counters, thread), scope.scalars)
        body = [
            f"{shared.name}[{thread.text}] = {self.value(inner, shared.dtype, 1)}",
            'T.tvm_storage_sync("shared")',
        ]
        value = self.value(inner._replace(arrays=(shared,)), target.dtype, 1)
        if target.shape:
            place = element(target, [thread.text, *(self.index(inner, it) for it in target.shape[1:])])
            body += _under([f"if {thread.text} < {target.shape[0]}:"], [f"{place} = {value}"])
        header = f'for {thread.text} in T.thread_binding({thread.extent}, thread="threadIdx.x"):'
        return [f'{shared.name} = T.alloc_buffer({_layout(shared)}, scope="shared")', *_under([header], body)]

    def repeat(self, scope, depth):
        var = self.name("w")
        inner = scope.plus(scalars=[(var, "int32")])
        header = (
            f"while {var} < {self.rng.randint(1, 4)}{f' and {self.condition(inner)}' * self.chance(0.4)}:"
        )
        return [f"{var}: T.int32 = 0", *_under([header], [f"{var} += 1", *self.statement(inner, depth - 1)])]

    def branch(self, scope, depth):
        lines = _under([f"if {self.condition(scope)}:"], self.statement(scope, depth - 1))
        return lines + (_under(["else:"], self.statement(scope, depth - 1)) if self.chance(0.4) else [])

    def let(self, scope, depth):
        """A name that is used after a store, which may change what it was computed from."""
        name, dtype, extent = self.name("x"), self.rng.choice(self.types), self.rng.choice(self.extents)
        if self.chance(0.3):
            line, inner = (
                f"{name} = {self.index(scope, extent)}",
                scope.plus(counters=[Counter(name, extent)]),
            )
        else:
            line, inner = f"{name} = {self.value(scope, dtype, 1)}", scope.plus(scalars=[(name, dtype)])
        return [line, *(self.store(scope) if self.chance(0.4) else []), *self.statement(inner, depth - 1)]

    def temporary(self, scope, depth):
        array = self.array("t")
        lines = [f"{array.name} = T.alloc_buffer({_layout(array)})", *self.fill(scope, array)]
        inner = scope.plus(arrays=[array])
        if array.shape[1:] and self.chance(0.2):
            view = Array(self.name("u"), (f"({' * '.join(map(str, array.shape))})",), array.dtype)
            lines, inner = (
                [*lines, f"{view.name} = {array.name}.view({view.shape[0]})"],
                inner.plus(arrays=[view]),
            )
        lines += self.statement(inner, depth - 1) if self.chance(0.3) else []
        return lines + self.fill(inner, self.rng.choice(scope.arrays[1:]))

    def carry(self, scope, depth):
        """A temporary that some rounds of a loop write, and later ones read."""
        rng, array, var = self.rng, self.array("t"), self.name("w")
        is_while = self.chance(0.5)
        outer = scope.plus(scalars=[(var, "int32")]) if is_while else scope.plus(counters=[Counter(var, 3)])
        inner, target = outer.plus(arrays=[array]), rng.choice(scope.arrays[1:])
        first = rng.choice([f"{var} == 0", f"{var} % 2 == 0", f"{var} < 2"])
        if self.chance(0.3):
            body = [*_under([f"if {first}:"], self.fill(outer, array)), *self.fill(inner, target)]
        else:
            headers, counters = self.nest(array.shape)
            own, inner = element(array, [it.text for it in counters]), inner.plus(counters=counters)
            write = f"{own} = {self.value(outer.plus(counters=counters), array.dtype, 1)}"
            place = element(target, [self.index(inner, extent) for extent in target.shape])
            use = f"{place} = {rng.choice([own, f'T.max({own}, {self.value(inner, array.dtype, 0)})'])}"
            forms = [[f"if {first}:", f"    {write}", use], [f"if {var} > 0:", f"    {use}", write]]
            body = _under(headers, rng.choice(forms))
        if is_while:
            body = [f"{var}: T.int32 = 0", *_under([f"while {var} < 3:"], [*body, f"{var} += 1"])]
        else:
            body = _under([f"for {var} in range(3):"], body)
        return [f"{array.name} = T.alloc_buffer({_layout(array)})", *body]

    def window(self, scope, depth):
        """A block sees one row or column of an array under another name."""
        source = self.rng.choice(scope.arrays[1:])
        if len(source.shape) < 2:
            return self.loop(scope, depth)
        headers, counter = self.sweep(source.shape[0])
        header, lines, axes, inner = self.block(scope, [*scope.counters, counter])
        row = Array(self.name("r"), source.shape[1:], source.dtype)
        region = element(source, [axes[-1].text, *(f"0:{it}" for it in row.shape)])
        strides = [self.name("stride") for _ in row.shape]
        lines += [f"{it} = T.int64()" for it in strides]
        lines += [
            f"{row.name} = T.match_buffer({region}, {_layout(row)}, strides={_tuple(strides)}, offset_factor=1)"
        ]
        return _under([*headers, header], lines + self.fill(inner.plus(arrays=[row]), row))

    def call(self, scope, depth):
        """Of a function of the module, which fills a new temporary from another."""
        source, target, name = self.array("t"), self.array("t"), self.name("f")
        sizes, self.sizes = self.sizes, [it for it in self.sizes if it in source.shape + target.shape]
        extents, self.extents = self.extents, [*source.shape, *target.shape, 3]
        body = self.fill(Scope((source,), scalars=(("y", "int32"),)), target)
        self.sizes, self.extents = sizes, extents
        params = ", ".join(f"{it.name}: T.Buffer({_layout(it)})" for it in (source, target))
        self.functions += [
            "@T.prim_func(private=True)",
            *_under([f"def {name}({params}, y: T.int32):"], body),
        ]
        return [
            *(f"{it.name} = T.alloc_buffer({_layout(it)})" for it in (source, target)),
            *self.fill(scope, source),
            f"Module.{name}({source.name}, {target.name}, {self.value(scope, 'int32', 0)})",
            *self.store(scope.plus(arrays=[target])),
        ]

    def statement(self, scope, depth):
        trips = prod(it.extent if isinstance(it.extent, int) else 20 for it in scope.counters)
        if depth <= 0 or trips > 100 or (scope.counters and self.chance(0.5)):
            return self.store(scope)
        if self.may_fail and self.chance(0.1):
            return [f'assert {self.condition(scope)}, "it does not hold"', *self.store(scope)]
        forms = {self.loop: 10, self.branch: 3, self.let: 3, self.repeat: 1}
        if trips < 6:
            forms |= {self.temporary: 4, self.carry: 2, self.window: 1.5, self.call: 0.5, self.threads: 0.5}
        return self.rng.choices(list(forms), list(forms.values()))[0](scope, depth)

    def whole(self, scope):
        body = []
        for _ in range(self.rng.choice([1, 1, 2])):
            body += [f"if {self.condition(scope)}:", "    return"] if body and self.chance(0.1) else []
            target = self.rng.choice(scope.arrays[1:])
            body += self.fill(scope, target) if self.chance(0.25) else self.statement(scope, 3)
        return body

    def formula(self, scope):
        """One store in one loop, so that no later store hides a wrong value."""
        *inputs, target = scope.arrays
        headers, counter = self.sweep(target.shape[0], ("range", "T.vectorized"))
        inner = Scope(tuple(inputs), (counter,), scope.scalars)
        headers += [f"if {self.guard(inner)}:"] * self.chance(0.25)
        depth = self.rng.choice([1, 2, 2, 3])
        value = self.count(inner, 3) if self.chance(0.25) else self.value(inner, target.dtype, depth)
        return _under(headers, [f"{target.name}[{counter.text}] = {value}"])

    def case(self, arrays, write):
        rng = self.rng
        scalars = tuple((self.name("p"), rng.choice(self.types)) for _ in range(rng.choice([0, 0, 1])))
        params = [*map(self.parameter, arrays), *(f"{name}: T.{dtype}" for name, dtype in scalars)]
        params += [f'{name.upper()}: T.Buffer(({name},), "int8")' for name in self.sizes]
        body = write(Scope(tuple(arrays), scalars=scalars))
        lines = ["@T.prim_func", *_under([f"def main({', '.join(params)}):"], body)]
        if self.functions:
            lines = ["@I.ir_module", *_under(["class Module:"], self.functions + lines)]
        text = "\n".join([*(f'{name} = TypeVar("{name}")' for name in self.sizes), *lines, ""])
        return Case(text, self.sizes, values="awkward", strict_float=self.strict_float, libs=externs)


def random_kernel(seed):
    """Its loop kinds may be false."""
    writer = _Kernel(random.Random(seed))
    return writer.case([writer.array("A") for _ in range(writer.rng.randint(2, 3))], writer.whole)


def random_formula(seed):
    writer = _Kernel(random.Random(seed), symbols="n")
    extent = writer.rng.choice(_LONG) if writer.chance(0.2) else writer.extents[0]
    arrays = [Array(name, (extent,), writer.rng.choice(writer.types)) for name in "AB"]
    return writer.case(arrays, writer.formula)
