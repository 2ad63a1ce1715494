"""Chains of stages over two dimensions, as text: written by hand, or seeded and random."""

import random

from tirc.passes.auto import AutoSchedule
from tirc.passes.base import Context
from tirc.passes.hardware import Hardware
from tirc.schedule.script.trace import trace_text
from tirc.syntax import parse

#: Caches so small that programs which the interpreter runs quickly still get tiles and threads.
TINY = Hardware(l1=128, l2=2048, line=4)


def stage(name, shape, value, reduce=(), init="T.float32(0)", combine="{} + {}"):
    """Its spatial axes are i and j, and its reduce axes p and q."""
    spatial = list("ij"[: len(shape)])
    axes = spatial + list("pq"[: len(reduce)])
    loops = ", ".join(f"{axis}0" for axis in axes)
    place = f"{name}[{', '.join(spatial) or '()'}]"
    lines = [
        f"for {loops} in T.grid({', '.join(map(str, (*shape, *reduce)))}):",
        f'    with T.sblock("{name}"):',
        f'        {", ".join(axes)} = T.axis.remap("{"S" * len(shape)}{"R" * len(reduce)}", [{loops}])',
    ]
    if reduce:
        lines += ["        with T.init():", f"            {place} = {init}"]
        value = combine.format(place, f"({value})")
    return name, tuple(shape), [*lines, f"        {place} = {value}"]


def program(shape, *stages):
    """The input is x, and the last stage is the result."""

    def dims(extents):
        return "(" + "".join(f"{it}, " for it in extents) + ")"

    def parameter(name, extents):
        return (
            f'{name}: T.Buffer({dims(it if isinstance(it, int) else str(it) for it in extents)}, "float32")'
        )

    lines = [f"{name} = T.sblock_alloc_buffer({dims(extents)})" for name, extents, _ in stages[:-1]]
    lines += [line for _, _, text in stages for line in text]
    sizes = "".join(f'{it} = TypeVar("{it}")\n' for it in shape if isinstance(it, str))
    head = f"{sizes}@T.prim_func\ndef main({parameter('x', shape)}, {parameter(*stages[-1][:2])}):\n"
    return head + "".join(f"    {line}\n" for line in lines)


def plus(extent, more):
    return extent + more if isinstance(extent, int) else f"{extent} + {more}"


def padded(name, source, shape, by):
    rows, columns = shape
    inside = f"{by} <= i and i < {plus(rows, by)} and {by} <= j and j < {plus(columns, by)}"
    value = f"T.if_then_else({inside}, {source}[i - {by}, j - {by}], T.float32(0))"
    return stage(name, (plus(rows, 2 * by), plus(columns, 2 * by)), value)


def auto(text, hardware=TINY, strict_float=False):
    """The scheduled module, and the steps as text."""
    context = Context(strict_float=strict_float, hardware=hardware)
    module = AutoSchedule()(parse(text), context)
    return module, "".join(map(trace_text, context.schedules))


def random_pipeline(seed):
    """The text, and values for its sizes. On small whole numbers every order of a sum is exact."""
    rng = random.Random(seed)
    sizes = {"m": rng.choice([1, 2, 5, 8, 13, 27, 40]), "n": rng.choice([1, 3, 7, 16, 19, 35, 50])}
    first = shape = tuple(name if rng.random() < 0.25 else size for name, size in sizes.items())
    stages, last, same = [], "x", ["x"]

    def add(made):
        stages.append(made)
        return made[0]

    for number in range(rng.randint(1, 4)):
        name, (rows, columns) = f"s{number}", shape
        kind = rng.choice(
            ["point", "stencil", "window", "pool", "rows", "columns", "turn", "total", "spread"]
        )
        by = rng.randint(1, 2)
        fold = rng.choice([{}, {"init": "T.float32(-99)", "combine": "T.max({}, {})"}])
        if kind in ("stencil", "window", "pool"):
            pad = add(padded(f"{name}_pad", last, shape, by))
        if kind == "stencil":
            taps = [f"{pad}[i + {rng.randint(0, 2 * by)}, j + {rng.randint(0, 2 * by)}]" for _ in range(4)]
            last = add(
                stage(name, shape, f"T.min({taps[0]}, {taps[1]} * 2) + T.max({taps[2]}, 1) - {taps[3]}")
            )
        elif kind == "window":
            last = add(stage(name, shape, f"{pad}[i + p, j + q] * x[0, 0]", (by + 1, 2 * by + 1), **fold))
        elif kind == "pool" and all(isinstance(it, int) for it in shape):
            shape = (rows + 1) // 2, (columns + 1) // 2
            last, same = add(stage(name, shape, f"{pad}[2 * i + p, 2 * j + q]", (3, 3), **fold)), []
        elif kind in ("rows", "columns", "total"):
            kept, over, index, own = {
                "rows": ((rows,), (columns,), "i, p", "i"),
                "columns": ((columns,), (rows,), "p, i", "j"),
                "total": ((), shape, "p, q", "()"),
            }[kind]
            folded = add(stage(f"{name}_fold", kept, f"T.min(T.max({last}[{index}], -5), 5)", over, **fold))
            last = add(stage(name, shape, f"{last}[i, j] - {folded}[{own}]"))
        elif kind == "turn":
            shape = columns, rows
            last, same = add(stage(name, shape, f"{last}[j, i] + 1")), []
        elif kind == "spread" and isinstance(columns, int) and columns < 30:
            shape = rows, columns * 2
            last, same = add(stage(name, shape, f"{last}[i, j // 2]")), []
        else:
            last = add(stage(name, shape, f"{last}[i, j] * 2 - {rng.choice(same)}[i, j]"))
        same.append(last)
    return program(first, *stages), {name: size for name, size in sizes.items() if name in first}
