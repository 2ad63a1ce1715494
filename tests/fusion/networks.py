"""Writing small networks as TVM legalizes them, and comparing what -O2 makes of them with -O0."""

import re

import numpy as np

import tirc
from tests.support import assert_round_trips
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.ir.graph import CallOut, bindings, leaves
from tirc.passes.base import Context
from tirc.passes.fusion import FuseCalls
from tirc.passes.graph.inline_calls import InlineCalls
from tirc.passes.graph.remove_dataflow import RemoveDataflow
from tirc.passes.hardware import Hardware

#: With caches this small, a network of a few thousand elements gets chains, halos and blocks.
TINY = Hardware(l1=1 << 10, l2=8 << 10)


class Net:
    """A tensor is its name. Every tensor whose name starts with `w` is a constant. `n` is a symbolic size."""

    def __init__(self):
        self.types, self.params, self.kernels, self.lines = {}, [], [], []

    def input(self, *shape, dtype="float32", prefix="x"):
        name = f"{prefix}{len(self.types)}"
        self.types[name] = shape, dtype
        self.params.append(name)
        return name

    def weights(self, *shape, dtype="float32"):
        return self.input(*shape, dtype=dtype, prefix="w")

    def shape(self, tensor):
        return self.types[tensor][0]

    def _type(self, tensor, kind="R.Tensor"):
        shape, dtype = self.types[tensor]
        sizes = "".join(f"{it}, " if isinstance(it, str) else f"T.int64({it}), " for it in shape)
        return f'{kind}(({sizes}), "{dtype}")'

    def op(self, shape, value, over=(), start="0", dtype="float32"):
        """`value` has the axes a, b, c, ..., and `over` those of a fold, r, s, t, whose total is `@`."""
        name, spatial, reducing = (
            f"t{len(self.types)}",
            list("abcdef"[: len(shape)]),
            list("rstu"[: len(over)]),
        )
        self.types[name] = tuple(shape), dtype
        used = list(dict.fromkeys(re.findall(r"\b[xwt]\d+\b", value)))
        axes, target = spatial + reducing, f"{name}[{', '.join(spatial) or '()'}]"
        loops = ", ".join(f"i{it}" for it in axes)
        extents = ", ".join(it if isinstance(it, str) else f"T.int64({it})" for it in (*shape, *over))
        init = f"with T.init():\n                    {target} = {start}\n                " if over else ""
        self.kernels.append(f"""
    @T.prim_func(private=True)
    def k{name}({", ".join(f"{it}: {self._type(it, 'T.Buffer')}" for it in (*used, name))}):
        for {loops} in T.grid({extents}):
            with T.sblock("{name}"):
                {", ".join(axes)} = T.axis.remap("{"S" * len(shape)}{"R" * len(over)}", [{loops}])
                {init}{target} = {value.replace("@", target)}""")
        self.lines.append(
            f"{name} = R.call_tir(cls.k{name}, ({''.join(f'{it}, ' for it in used)}), out_ty={self._type(name)})"
        )
        return name

    def map(self, value, like, dtype="float32"):
        """`[]` stands for all the axes."""
        return self.op(
            self.shape(like),
            value.replace("[]", f"[{', '.join('abcdef'[: len(self.shape(like))])}]"),
            dtype=dtype,
        )

    def pad(self, x, by, fill="0"):
        (n, channels, height, width), dtype = self.types[x]
        inside = f"{by} <= c and c < {height + by} and {by} <= d and d < {width + by}"
        value = f"T.if_then_else({inside}, {x}[a, b, c - {by}, d - {by}], T.{dtype}({fill}))"
        return self.op((n, channels, height + 2 * by, width + 2 * by), value, dtype=dtype)

    def conv(self, x, channels, size=1, stride=1, groups=1, relu=True):
        x = self.pad(x, size // 2)
        n, given, *plane = self.shape(x)
        each, plane = given // groups, [(it - size) // stride + 1 for it in plane]
        w, bias = self.weights(channels, each, size, size), self.weights(channels)
        pixel = f"{x}[a, b // {channels // groups} * {each} + r, c * {stride} + s, d * {stride} + t]"
        y = self.op((n, channels, *plane), f"@ + {pixel} * {w}[b, r, s, t]", (each, size, size))
        y = self.map(f"{y}[] + {bias}[b]", y)
        return self.map(f"T.max({y}[], 0.0)", y) if relu else y

    def spread(self, x, step):
        """With zeros between its elements, as a transposed convolution reads it."""
        n, channels, *plane = self.shape(x)
        value = (
            f"T.if_then_else(c % {step} == 0 and d % {step} == 0, {x}[a, b, c // {step}, d // {step}], 0.0)"
        )
        return self.op((n, channels, *(it * step - step + 1 for it in plane)), value)

    def pool(self, x, size=3):
        x = self.pad(x, size // 2, "-1000")
        n, channels, *plane = self.shape(x)
        shape = n, channels, *((it - size) // 2 + 1 for it in plane)
        return self.op(shape, f"T.max(@, {x}[a, b, c * 2 + r, d * 2 + s])", (size, size), "-1000.0")

    def concat(self, x, y):
        (n, first, *plane), second = self.shape(x), self.shape(y)[1]
        value = f"T.if_then_else({first} <= b, {y}[a, b - {first}, c, d], {x}[a, b, c, d])"
        return self.op((n, first + second, *plane), value)

    def dense(self, x, units):
        rows, depth = self.shape(x)
        y = self.op((rows, units), f"@ + {x}[a, r] * {self.weights(depth, units)}[r, b]", (depth,))
        return self.map(f"{y}[] + {self.weights(units)}[b]", y)

    def softmax(self, x):
        *rows, width = self.shape(x)
        row = ", ".join("abcdef"[: len(rows)])
        top = self.op(rows, f"T.max(@, {x}[{row}, r])", (width,), "-1e30")
        powers = self.map(f"T.exp({x}[] - {top}[{row}])", x)
        total = self.op(rows, f"@ + {powers}[{row}, r]", (width,))
        return self.map(f"{powers}[] / {total}[{row}]", x)

    def text(self, result, extra=""):
        params = ", ".join(f"{it}: {self._type(it)}" for it in self.params)
        body = "".join(f"\n        {line}" for line in (*self.lines, f"return {result}"))
        head = f"\n    @R.function(pure=False)\n    def main({params}):\n        cls = Module"
        return f'n = TypeVar("n")\n@I.ir_module\nclass Module:{"".join(self.kernels)}{extra}{head}{body}\n'

    def arrays(self, n=3, seed=0):
        rng, arrays = np.random.default_rng(seed), {}
        for name in self.params:
            shape, dtype = self.types[name]
            shape = [n if it == "n" else it for it in shape]
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else (-0.5, 0.5)
            arrays[name] = np.asarray(rng.uniform(low, high, shape)).astype(dtype)
        return arrays


def fused(net, result, *, hardware=TINY, constants=True, strict_float=False, text=None):
    """The module after fuse-calls. It has been run, and gives what the network gives."""
    module = Compilation(Options()).check(tirc.parse(text or net.text(result)))
    names = frozenset(it for it in net.params if constants and it.startswith("w"))
    context, after = Context(strict_float, hardware=hardware, constants=names), module
    for step in RemoveDataflow(), InlineCalls(), FuseCalls():
        after = step(after, context)
    assert_round_trips(after)
    before, native = (
        tirc.compile(module, opt=0, strict_float=True),
        tirc.compile(after, threads=2, strict_float=strict_float),
    )
    for n in (0, 1, 19) if "(n," in str(module) else (1,):
        arrays = net.arrays(n).values()
        for want, got in zip(leaves(before(*arrays)), leaves(native(*arrays)), strict=True):
            share = 0 if strict_float or want.dtype.kind != "f" else 1e-5
            np.testing.assert_allclose(got, want, 0, share * np.abs(want).max(initial=1), strict=True)
    return after


def calls(module):
    """Those that do not only pack constants."""
    steps = [it for it in bindings(module.main().body) if isinstance(it, CallOut)]
    return [it for it in steps if not it.callee.startswith("pack")]


def stored(module):
    """The shapes of the tensors that pass between calls."""
    return [tuple(getattr(size, "value", "n") for size in it.value.type.shape) for it in calls(module)]
