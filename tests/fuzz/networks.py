"""Small random neural networks: graph functions over one kernel for each operator, as TVM legalizes them."""

import random
import re
from math import prod
from typing import NamedTuple

import numpy as np

from tests.fuzz.case import Case
from tirc.backend.numbers import numpy_dtype
from tirc.ir.dtype import dtype

#: Past this many iterations in all, the interpreter takes longer than a build.
_INTERPRETED = 15_000
_LOWEST = 'T.min_value("float32")'
_ACTIVATIONS = (
    *["T.max({0}, T.float32(0))"] * 4,
    "T.max(T.min({0}, T.float32(6)), T.float32(0))",
    "T.Select({0} > T.float32(0), {0}, {0} * T.float32(0.1))",
    "{0} * T.float32(0.35)",
)
_CURVES = (
    "T.sigmoid({0})",
    "T.tanh({0})",
    "{0} * (T.float32(0.5) + T.erf({0} * T.float32(0.70710678)) * T.float32(0.5))",
)


class _Tensor(NamedTuple):
    """Only the first size may be the symbolic `n`."""

    name: str
    shape: tuple[int | str, ...]

    @property
    def sizes(self):
        return f"({''.join(f'{it}, ' if it == 'n' else f'T.int64({it}), ' for it in self.shape)})"

    @property
    def type(self):
        return f'R.Tensor(({"".join(f"{it}, " for it in self.shape)}), dtype="float32")'


def _axes(rank):
    return [f"v{axis}" for axis in range(rank)]


def _at(name, indices):
    return f"{name}[{', '.join(indices) or '()'}]"


def _replaced(items, position, item):
    return (*items[:position], item, *items[position + 1 :])


class _Stage(NamedTuple):
    """Its spatial axes are v0, v1, ..., and its reduce axes r0, r1, ..."""

    tensor: _Tensor
    value: str
    over: tuple[int, ...] = ()
    fold: tuple[str, str] = ("T.float32(0)", "{} + {}")

    def lines(self):
        (name, shape), (start, fold) = self.tensor, self.fold
        axes = _axes(len(shape)) + [f"r{axis}" for axis in range(len(self.over))]
        place, loops = _at(name, axes[: len(shape)]), ", ".join(f"a{it}" for it in axes)
        body = [f'{", ".join(axes)} = T.axis.remap("{"S" * len(shape)}{"R" * len(self.over)}", [{loops}])']
        if self.over:
            body += ["with T.init():", f"    {place} = {start}"]
        body.append(f"{place} = {fold.format(place, self.value) if self.over else self.value}")
        grid = _Tensor(name, (*shape, *self.over)).sizes
        return [
            f"for {loops} in T.grid{grid}:",
            f'    with T.sblock("{name}"):',
            *(" " * 8 + it for it in body),
        ]


def _stage(name, shape, *rest):
    return _Stage(_Tensor(name, tuple(shape)), *rest)


class _Network:
    """In a kernel, the inputs are called a, b, c, and the last stage is the output."""

    def __init__(self, rng):
        self.rng, self.n = rng, rng.choice([1, 2, 3, 5])
        self.scale = rng.choice([0, 0, 1, 2])
        self.dtype = rng.choice(["float32"] * 12 + ["float64", "float16", "bfloat16", "int32", "int8"])
        #: Whether its bits are compared, so that it has no function which is only within 4 ulp.
        self.is_exact = self.dtype not in ("float32", "float64") or rng.random() < 0.2
        self.channel = rng.choice([1, 1, 1, 3])
        self.params, self.given, self.kernels, self.calls, self.tensors, self.work = [], {}, {}, [], [], 0

    def width(self):
        return self.rng.choice([(1, 2, 3, 4), (3, 8, 16, 20), (16, 24, 32, 48, 64)][self.scale])

    def concrete(self, shape):
        return [self.n if it == "n" else it for it in shape]

    def parameter(self, *shape, terms=1):
        """Scaled so that a sum of `terms` products stays near 1."""
        self.params.append(tensor := _Tensor(f"w{len(self.params)}", shape))
        values = np.random.default_rng(self.rng.getrandbits(32)).normal(0, terms**-0.5, self.concrete(shape))
        self.given[tensor.name] = (values * (9 * terms**0.5 if "int" in self.dtype else 1)).astype(
            numpy_dtype(dtype(self.dtype))
        )
        return tensor

    def call(self, inputs, *stages):
        *inner, (output, *_) = stages
        buffers = [*(it._replace(name=name) for it, name in zip(inputs, "abc", strict=False)), output]
        params = ", ".join(f'{it.name}: T.Buffer({it.sizes}, "float32")' for it in buffers)
        body = [f"{it.tensor.name} = T.sblock_alloc_buffer({it.tensor.sizes}, 'float32')" for it in inner]
        body += [line for stage in stages for line in stage.lines()]
        text = "".join([f"({params}):", *(f"\n        {line}" for line in body)])
        kernel = self.kernels.setdefault(text, f"{output.name}{len(self.kernels)}")
        self.work += sum(prod(self.concrete(it.tensor.shape + it.over)) for it in stages)
        self.tensors.append(result := output._replace(name=f"lv{len(self.calls)}"))
        names = "".join(f"{it.name}, " for it in inputs)
        self.calls.append(f"{result.name} = R.call_tir(cls.{kernel}, ({names}), out_ty={result.type})")
        return result

    def activation(self, x):
        value = self.rng.choice(_ACTIVATIONS + _CURVES * (not self.is_exact)).format(
            _at("a", _axes(len(x.shape)))
        )
        return self.call([x], _stage("compute", x.shape, value))

    def binary(self, x, y, operators="+++*-"):
        axes = _axes(len(x.shape))
        indices = [
            at if size != 1 else "T.int64(0)" for at, size in zip(axes[::-1], y.shape[::-1], strict=False)
        ]
        operands = self.rng.sample([_at("a", axes), _at("b", indices[::-1])], 2)
        return self.call(
            [x, y], _stage("T_binary", x.shape, f" {self.rng.choice(operators)} ".join(operands))
        )

    def bias(self, x):
        if len(x.shape) != 4 or self.channel == 3:
            return self.binary(x, self.parameter(x.shape[-1]))
        if self.rng.random() < 0.3:  # a reshape of a constant, as an imported model has
            return self.binary(x, self.reshaped(self.parameter(x.shape[1]), (1, x.shape[1], 1, 1)))
        return self.binary(x, self.parameter(1, x.shape[1], 1, 1))

    def residual(self, x):
        return self.binary(x, self.rng.choice([it for it in self.tensors if it.shape == x.shape]))

    def finished(self, x):
        for step, chance in (self.bias, 0.6), (self.residual, 0.25), (self.activation, 0.5):
            x = step(x) if self.rng.random() < chance else x
        return x

    def laid(self, batch, channel, row, column):
        return (batch, channel, row, column) if self.channel == 1 else (batch, row, column, channel)

    def unlaid(self, items):
        return items if self.channel == 1 else (items[0], items[3], items[1], items[2])

    def padding(self, x, before, after, value):
        batch, channels, *image = self.unlaid(x.shape)
        b, c, *axes = self.unlaid(_axes(4))
        inside = " and ".join(
            f"{before} <= {v} and {v} < {n + before}" for v, n in zip(axes, image, strict=True)
        )
        load = _at("a", self.laid(b, c, *(f"{v} - {before}" if before else v for v in axes)))
        shape = self.laid(batch, channels, *(size + before + after for size in image))
        return _stage(
            "pad_temp", shape, f"T.if_then_else({inside}, {load}, {value})" if before + after else load
        )

    def windows(self, x, window, stride, dilation, value):
        """The stage that pads `x`, the rows and columns of the result, and those of one tap."""
        reach, image = (window - 1) * dilation, self.unlaid(x.shape)[2:]
        before = self.rng.choice([reach // 2] * 4 + [0])
        after = max(before + (self.rng.random() < 0.1), reach + 1 - min(image) - before)
        sizes = [(size + before + after - reach - 1) // stride + 1 for size in image]
        scaled = [f"{v} * {stride} + r{r} * {dilation}" for r, v in enumerate(self.unlaid(_axes(4))[2:])]
        return self.padding(x, before, after, value), sizes, [f"{it} ".replace(" * 1 ", " ") for it in scaled]

    def convolution(self, x):
        rng, (batch, channels, *_), (b, f, *_) = self.rng, self.unlaid(x.shape), self.unlaid(_axes(4))
        window, stride = rng.choice([1, 1, 3, 3, 3, 2, 5]), rng.choice([1, 1, 1, 2])
        padded, sizes, taps = self.windows(x, window, stride, rng.choice([1] * 6 + [2]), "T.float32(0)")
        groups = rng.choice([1, 1, 1, 1, channels, channels, 2 - channels % 2])
        each, filters = channels // groups, channels if groups == channels > 1 else groups * self.width()
        channel = "r2" if groups == 1 else f"{f} // {filters // groups} * {each} + r2"
        order = (0, 1, 2, 3) if self.channel == 1 else (2, 3, 1, 0)
        weights = self.parameter(
            *((filters, each, window, window)[it] for it in order), terms=each * window**2
        )
        weight = _at("b", [(f, "r2", "r0", "r1")[it] for it in order])
        value = f"{_at('pad_temp', self.laid(b, channel, *taps))} * {weight}"
        over = window, window, each
        if groups == channels == filters and rng.random() < 0.5:
            value, over = value.replace(channel, f, 1).replace("r2", "T.int64(0)"), over[:2]
        elif self.channel == 1:
            value, over = value.replace("r2", "rc").replace("r1", "r2").replace("r0", "r1"), over[::-1]
        stage = _stage("conv2d", self.laid(batch, filters, *sizes), value.replace("rc", "r0"), over)
        return self.finished(self.call([x, weights], padded, stage))

    def pool(self, x):
        window, is_max = self.rng.choice([2, 3]), self.rng.random() < 0.6
        outside = "T.float32(-9)" if is_max else "T.float32(0)"  # a window may hold nothing else
        padded, sizes, taps = self.windows(x, window, self.rng.choice([1, 2, 2]), 1, outside)
        shape = self.laid(*self.unlaid(x.shape)[:2], *sizes)
        tap = _at("pad_temp", self.laid(*self.unlaid(_axes(4))[:2], *taps))
        if is_max:
            return self.call(
                [x], padded, _stage("pool_max", shape, tap, (window,) * 2, (_LOWEST, "T.max({}, {})"))
            )
        mean = _stage("pool_avg", shape, f"{_at('pool_sum', _axes(4))} / T.float32({window**2})")
        return self.call([x], padded, _stage("pool_sum", shape, tap, (window,) * 2), mean)

    def pad(self, x):
        return self.call(
            [x],
            self.padding(x, self.rng.randint(0, 2), 1, self.rng.choice(["T.float32(0)", "T.float32(1.5)"])),
        )

    def resize(self, x):
        (batch, channels, *image), (b, c, *axes) = self.unlaid(x.shape), self.unlaid(_axes(4))
        near = [f"T.max(T.min(T.Div({v}, 2), {size - 1}), 0)" for v, size in zip(axes, image, strict=True)]
        shape = self.laid(batch, channels, *(size * 2 for size in image))
        return self.call([x], _stage("resize", shape, _at("a", self.laid(b, c, *near))))

    def mean(self, x):
        batch, channels, *image = self.unlaid(x.shape)
        total = _stage("red", (batch, channels), _at("a", self.laid("v0", "v1", "r0", "r1")), tuple(image))
        return self.call(
            [x], total, _stage("T_divide", (batch, channels), f"red[v0, v1] / T.float32({prod(image)})")
        )

    def gate(self, x):
        """Squeeze and excitation."""
        batch, channels, *_ = self.unlaid(x.shape)
        return self.binary(
            x, self.reshaped(self.activation(self.mean(x)), self.laid(batch, channels, 1, 1)), "*"
        )

    def concatenate(self, x):
        axes, axis = _axes(len(x.shape)), self.channel if len(x.shape) == 4 else len(x.shape) - 1
        axis = self.rng.choice([axis, axis, self.rng.randrange(1, len(x.shape))])
        y = self.rng.choice(
            [
                it
                for it in self.tensors
                if it.shape[axis:] and _replaced(it.shape, axis, 0) == _replaced(x.shape, axis, 0)
            ]
        )
        second = _at("b", _replaced(axes, axis, f"{axes[axis]} - {x.shape[axis]}"))
        value = f"T.if_then_else({x.shape[axis]} <= {axes[axis]}, {second}, {_at('a', axes)})"
        return self.call(
            [x, y], _stage("T_concat", _replaced(x.shape, axis, x.shape[axis] + y.shape[axis]), value)
        )

    def slice(self, x):
        axes, axis, step = (
            _axes(len(x.shape)),
            self.rng.randrange(1, len(x.shape)),
            self.rng.choice([1, 1, 2]),
        )
        start = self.rng.randrange((x.shape[axis] + 1) // 2)
        shape = _replaced(x.shape, axis, len(range(start, x.shape[axis], step)))
        return self.call(
            [x], _stage("T_slice", shape, _at("a", _replaced(axes, axis, f"v{axis} * {step} + {start}")))
        )

    def reshaped(self, x, shape):
        kept = x.shape[0] == "n"
        flat = f"v{int(kept)}"
        for axis in range(kept + 1, len(shape)):
            flat = f"({flat} * T.int64({shape[axis]}) + v{axis})"
        digits = [f"{flat} // {prod(x.shape[at + 1 :])} % {x.shape[at]}" for at in range(kept, len(x.shape))]
        return self.call([x], _stage("T_reshape", shape, _at("a", ["v0"] * kept + digits)))

    def reshape(self, x):
        batch, *rest = x.shape
        factor = self.rng.choice([it for it in (1, 2, 3, 4, 8) if rest[-1] % it == 0])
        choices = [(prod(rest),), (rest[0], prod(rest[1:])), (prod(rest[:-1]), factor, rest[-1] // factor)]
        return self.reshaped(x, (batch, *self.rng.choice(choices)))

    def transposed(self, x, order):
        indices = [f"v{order.index(axis)}" for axis in range(len(order))]
        return self.call([x], _stage("T_transpose", [x.shape[axis] for axis in order], _at("a", indices)))

    def transpose(self, x):
        kept, rank = x.shape[0] == "n", len(x.shape)
        return self.transposed(x, [0] * kept + self.rng.sample(range(kept, rank), rank - kept))

    def product(self, x, y):
        *batch, row, column = _axes(len(x.shape))
        value = f"{_at('a', [*batch, row, 'r0'])} * {_at('b', [*batch[: len(y.shape) - 2], 'r0', column])}"
        return self.call([x, y], _stage("matmul", (*x.shape[:-1], y.shape[-1]), value, x.shape[-1:]))

    def dense(self, x):
        terms, width = x.shape[-1], self.rng.choice([self.width(), min(x.shape[-1], 64)])
        if self.rng.random() < 0.3:
            return self.finished(
                self.product(x, self.transposed(self.parameter(width, terms, terms=terms), [1, 0]))
            )
        return self.finished(self.product(x, self.parameter(terms, width, terms=terms)))

    def attention(self, x):
        if x.shape[-2] == "n" or x.shape[-2] > 64:
            return self.dense(x)
        *batch, row, column = range(len(x.shape))
        keys = self.transposed(
            self.binary(x, self.parameter(x.shape[-1], terms=x.shape[-1]), "*"), [*batch, column, row]
        )
        scores = self.product(x, keys)
        return self.product(scores if self.is_exact else self.softmax(scores, column), x)

    def along(self, x, axis):
        """For a reduction of one axis: the shape that is left, an index of a term, and one of its result."""
        rank = len(x.shape)
        kept, axes = _axes(rank - 1), _axes(rank)
        return (
            x.shape[:axis] + x.shape[axis + 1 :],
            [*kept[:axis], "r0", *kept[axis:]],
            axes[:axis] + axes[axis + 1 :],
        )

    def softmax(self, x, axis=None):
        axis, axes = axis or self.rng.choice([1, *[len(x.shape) - 1] * 3]), _axes(len(x.shape))
        (shape, term, own), over = self.along(x, axis), x.shape[axis : axis + 1]
        return self.call(
            [x],
            _stage("top", shape, _at("a", term), over, (_LOWEST, "T.max({}, {})")),
            _stage("power", x.shape, f"T.exp({_at('a', axes)} - {_at('top', own)})"),
            _stage("total", shape, _at("power", term), over),
            _stage("T_softmax_norm", x.shape, f"{_at('power', axes)} / {_at('total', own)}"),
        )

    def layer_norm(self, x):
        """Its epsilon is large, so that a row of equal elements does not magnify the rounding."""
        axes, size = _axes(len(x.shape)), x.shape[-1]
        shape, term, own = self.along(x, len(axes) - 1)
        centred = f"({_at('a', term)} - {_at('mean', own)})"
        normal = f"({_at('a', axes)} - {_at('mean', own)}) * T.rsqrt({_at('squares', own)} / {size}.0 + 0.01)"
        return self.call(
            [x, self.parameter(size), self.parameter(size)],
            _stage("total", shape, _at("a", term), (size,)),
            _stage("mean", shape, f"{_at('total', own)} / {size}.0"),
            _stage("squares", shape, f"{centred} * {centred}", (size,)),
            _stage("T_layer_norm", x.shape, f"{normal} * b[{axes[-1]}] + c[{axes[-1]}]"),
        )

    def layer(self, x):
        layers = [self.activation, self.bias, self.residual, self.concatenate, self.slice, self.reshape]
        layers += [self.transpose, self.dense, *[self.softmax, self.layer_norm] * (not self.is_exact)]
        if len(x.shape) == 4:
            layers += [self.convolution] * 14 + [
                self.pool,
                self.pool,
                self.pad,
                self.resize,
                self.mean,
                self.gate,
            ]
        else:
            layers += [self.dense] * 5 + [self.attention]
        return self.rng.choice(layers)(x)

    def case(self):
        rng, batch = self.rng, self.rng.choice([1, 1, 1, 2, "n"])
        image = self.laid(
            batch, self.width(), *rng.choices([1, 4, 5, 7, 8, 14, 18][: 4 + 2 * self.scale], k=2)
        )
        rows = rng.choice([batch, 7, 33][: 2 + self.scale])
        x = self.parameter(*rng.choice([image, image, image, (rows, self.width()), (batch, 6, self.width())]))
        self.tensors.append(x)
        calls = rng.choice([2, 2, 3, 4, 6, 9])
        while len(self.calls) < calls and self.work < 20_000_000:
            x = self.layer(x if rng.random() < 0.9 else rng.choice(self.flowing()))
        results = list(dict.fromkeys([x, *rng.sample(self.flowing(), rng.random() < 0.25)]))
        bound = [it.name for it in self.params[1:] if rng.random() < 0.9] if rng.random() < 0.65 else []
        text = self.text(results, batch).replace("float32", self.dtype)
        if "int" in self.dtype:
            text = re.sub(r"\(\d\.\d+\)", "(3)", re.sub(r" / T\.\w+\(\d+\)", f" // T.{self.dtype}(3)", text))
        return Case(
            text,
            given=self.given,
            strict_float=self.is_exact and "float" in self.dtype,
            tolerance=0 if self.is_exact else 3e-4,
            constants=tuple(bound),
            is_large=self.work > _INTERPRETED,
        )

    def flowing(self):
        return [it for it in self.tensors if len(it.shape) > 1]

    def text(self, results, batch):
        outputs = [f"gv{number}" for number in range(len(results))]
        flow = [*self.calls, *(f"{name} = {it.name}" for name, it in zip(outputs, results, strict=True))]
        bound = ['R.func_attr({"tir_var_upper_bound": {"n": 8}})'] * (
            "n" in self.params[0].shape and self.n > 2
        )
        main = [*bound, "cls = Module", "with R.dataflow():", *(f"    {it}" for it in flow)]
        main += [f"    R.output({', '.join(outputs)})", f"return ({', '.join(outputs)})"]
        lines = ['n = TypeVar("n")'] * (batch == "n") + ["@I.ir_module", "class Module:"]
        lines += [
            f"    @T.prim_func(private=True)\n    def {name}{text}" for text, name in self.kernels.items()
        ]
        lines += [
            "    @R.function",
            f"    def main({', '.join(f'{it.name}: {it.type}' for it in self.params)}):",
        ]
        return "\n".join([*lines, *(" " * 8 + line for line in main), ""])


def random_network(seed):
    return _Network(random.Random(seed)).case()
