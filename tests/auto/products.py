"""Programs of contractions, and a check of -O2 on them. A size is a number, or the name of a symbolic one."""

import numpy as np

import tirc
from tests.support import arguments, assert_equal_arrays
from tirc.backend.llvm import Target

HOST = Target.host()
TARGETS = [
    "host",
    *(it for it in ("avx2", "x86-64") if HOST.is_x86 and Target.named(it).features <= HOST.features),
]
FLOATS = ("float32",) * 3


def shape(sizes):
    return f"({''.join(f'{size}, ' for size in sizes)})"


def block(name, spatial, reducing, target, value, init=0):
    """`spatial` and `reducing` map axes to their extents."""
    axes, kinds = spatial | reducing, "S" * len(spatial) + "R" * len(reducing)
    loops = ", ".join(f"{axis}_" for axis in axes)
    lines = [
        f"    for {loops} in T.grid{shape(axes.values())}:",
        f'        with T.sblock("{name}"):',
        f'            {", ".join(axes)} = T.axis.remap("{kinds}", [{loops}])',
        *(["            with T.init():", f"                {target} = {init}"] if reducing else []),
        f"            {target} = {value}",
    ]
    return "\n".join(lines) + "\n"


def function(params, temporaries, *blocks):
    """Buffers map names to a shape and a type."""
    names = {size for sizes, _ in params.values() for size in sizes if str(size).isidentifier()}
    declared = ", ".join(f'{name}: T.Buffer({shape(sizes)}, "{it}")' for name, (sizes, it) in params.items())
    return "".join(
        [
            *(f'{name} = TypeVar("{name}")\n' for name in sorted(names)),
            f"@T.prim_func\ndef main({declared}):\n",
            *(f'    {n} = T.sblock_alloc_buffer({shape(s)}, "{it}")\n' for n, (s, it) in temporaries.items()),
            *blocks,
        ]
    )


def product(a, b, dtype):
    return f'T.Cast("{dtype}", {a}) * T.Cast("{dtype}", {b})'


def einsum(formula, sizes, dtypes=FLOATS, epilogue=False):
    """`formula` is NumPy's, such as "ik,kj->ij"."""
    operands, result = formula.split("->")
    a, b = operands.split(",")
    at = {"a": a, "b": b, "c": result, "t": result}
    load = {name: f"{name}[{', '.join(axes)}]" for name, axes in at.items()}
    buffers = {
        n: ([sizes[axis] for axis in at[n]], it) for n, it in zip(at, (*dtypes, dtypes[2]), strict=True)
    }
    spatial = {axis: sizes[axis] for axis in result}
    reducing = {axis: sizes[axis] for axis in a + b if axis not in result}
    total, temporary = load["t" if epilogue else "c"], {"t": buffers.pop("t")}
    blocks = [block("sum", spatial, reducing, total, f"{total} + {product(load['a'], load['b'], dtypes[2])}")]
    blocks += [block("relu", spatial, {}, load["c"], f"T.max({total} + 1, 0)")] * epilogue
    return function(buffers, temporary if epilogue else {}, *blocks)


def convolution(
    channels, filters, image, window, *, stride=1, dilation=1, groups=1, last=False, dtypes=FLOATS
):
    """Padded, and followed by a relu. `last` puts the channels last."""
    pad, axes, each = window // 2 * dilation, "zyx"[-len(image) :], channels // groups

    def laid(channel, *place):
        return (*place, channel) if last else (channel, *place)

    def index(*parts):
        return f"[{', '.join(laid(*parts))}]"

    def named(count, sizes):
        return dict(laid(("c", count), *zip(axes, sizes, strict=True)))

    padded = [f"{size} + {2 * pad}" for size in image]
    reach = 2 * pad - (window - 1) * dilation - 1
    output = [size if isinstance(size, str) else (size + reach) // stride + 1 for size in image]
    inside = " and ".join(f"{pad} <= {it} and {it} < {n} + {pad}" for it, n in zip(axes, image, strict=True))
    pixel = "image" + index("c", *(f"{it} - {pad}" for it in axes))
    channel = "rc" if groups == 1 else f"c // {filters // groups} * {each} + rc"
    sample = "padded" + index(channel, *(f"{it} * {stride} + r{it} * {dilation}" for it in axes))
    taps = dict(laid(("rc", each), *((f"r{it}", window) for it in axes)))
    weights = taps | {"c": filters} if last else {"c": filters} | taps
    here = index("c", *axes)
    term = product(sample, f"weights[{', '.join(weights)}]", dtypes[2])
    return function(
        {
            "image": (laid(channels, *image), dtypes[0]),
            "weights": (weights.values(), dtypes[1]),
            "out": (laid(filters, *output), dtypes[2]),
        },
        {"padded": (laid(channels, *padded), dtypes[0]), "sums": (laid(filters, *output), dtypes[2])},
        block("pad", named(channels, padded), {}, f"padded{here}", f"T.if_then_else({inside}, {pixel}, 0)"),
        block("sum", named(filters, output), taps, f"sums{here}", f"sums{here} + {term}"),
        block("relu", named(filters, output), {}, f"out{here}", f"T.max(sums{here}, 0)"),
    )


def attention(heads, rows, keys, depth):
    row, cell = {"h": heads, "i": rows}, {"h": heads, "i": rows, "j": keys}
    sizes = {"q": rows, "k": keys, "v": keys, "out": rows}
    temporaries = {**dict.fromkeys("sep", cell), "top": row, "total": row}
    return function(
        {name: ((heads, size, depth), "float32") for name, size in sizes.items()},
        {name: (axes.values(), "float32") for name, axes in temporaries.items()},
        block("scores", cell, {"d": depth}, "s[h, i, j]", "s[h, i, j] + q[h, i, d] * k[h, j, d]"),
        block("top", row, {"j": keys}, "top[h, i]", "T.max(top[h, i], s[h, i, j])", "T.float32(-3e38)"),
        block("exp", cell, {}, "e[h, i, j]", "T.exp(s[h, i, j] - top[h, i])"),
        block("total", row, {"j": keys}, "total[h, i]", "total[h, i] + e[h, i, j]"),
        block("norm", cell, {}, "p[h, i, j]", "e[h, i, j] / total[h, i]"),
        block(
            "mix", row | {"d": depth}, {"j": keys}, "out[h, i, d]", "out[h, i, d] + p[h, i, j] * v[h, j, d]"
        ),
    )


def check(text, target="host", *, strict_float=False, tolerance=0, **sizes):
    """-O2 against the loops as they are written, which -O0 runs in order.

    Small whole numbers keep float sums exact in any order, and integers take their whole range.
    """
    rng, given = np.random.default_rng(0), arguments(text, sizes=sizes)
    for array in given:
        if array.dtype.kind in "iu":
            array[...] = rng.integers(np.iinfo(array.dtype).min, np.iinfo(array.dtype).max + 1, array.shape)
        elif not (strict_float or tolerance):
            array[...] = rng.integers(-4, 5, array.shape)
    expected, actual = ([array.copy() for array in given] for _ in range(2))
    tirc.compile(text, opt=0, threads=1, strict_float=True, target=target)(*expected)
    tirc.compile(text, threads=2, strict_float=strict_float, target=target)(*actual)
    assert_equal_arrays(expected, actual, tolerance=tolerance, message=f"{target} {sizes}\n{text}")


_TYPES = [FLOATS] * 4 + [
    ("float64",) * 3,
    ("float16", "float16", "float32"),
    ("uint8", "int8", "int32"),
    ("int8", "int8", "int32"),
    ("int8", "uint8", "int32"),
    ("uint8", "uint8", "int32"),
    ("int16", "int8", "int32"),
]


def random_case(rng):
    """A program, and the values of its symbolic sizes."""
    dtypes, values = rng.choice(_TYPES), {}

    def size(name, *choices, symbolic=True):
        value = rng.choice(choices)
        if not symbolic or rng.random() > 0.15:
            return value
        values[f"n{name}"] = rng.choice([value] * 9 + [0])
        return f"n{name}"

    if rng.random() < 0.6:
        axes = "ijk" + "".join(axis for axis in "hlm" if rng.random() < 0.25)
        sizes = {
            it: size(it, *((1, 3, 8, 17, 64, 97, 131, 300) if it in "ijk" else (1, 2, 5))) for it in axes
        }
        a, b, c = (
            "".join(it for it in rng.sample(own, len(own)) if it in axes) for own in ("hilkm", "hjkm", "hilj")
        )
        return einsum(f"{a},{b}->{c}", sizes, dtypes, rng.random() < 0.4), values
    groups, stride, rank = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2]), rng.choice([1, 2, 2, 3])
    image = [size(it, *(5, 7, 16, 19, 40)[: 6 - rank], symbolic=stride == 1) for it in "zyx"[:rank]]
    channels, filters = (groups * rng.choice([1, 3, 8, 18, 33]) for _ in range(2))
    options = {
        "stride": stride,
        "dilation": rng.choice([1, 1, 2]),
        "groups": groups,
        "last": rng.random() < 0.4,
    }
    return convolution(channels, filters, image, rng.choice([1, 3, 3]), dtypes=dtypes, **options), values
