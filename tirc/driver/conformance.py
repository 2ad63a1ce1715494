"""Testing an intrinsic's implementation against its description.

Both run in the interpreter, on the same values. The implementation's operands have random strides,
and lie in larger arrays, so that a write to any other element is caught as well.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Final

import numpy as np

from tirc.analysis.effects import written_params
from tirc.analysis.layout import offset_multiple
from tirc.analysis.reduction import update_of
from tirc.backend.interpreter import Interpreter
from tirc.backend.numbers import Array, address_of, numpy_dtype
from tirc.backend.shim import Externs
from tirc.backend.sizes import evaluate
from tirc.driver.arrays import differences
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import Buffer, DType, Module, PrimFunc, Stmt, Store, Var
from tirc.ir.build import int_value, integer
from tirc.ir.floats import greatest
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import statements
from tirc.schedule.intrinsics.demands import DEFAULT_ALIGN, told_variables
from tirc.schedule.intrinsics.library import Intrinsic

_MARGIN: Final = 256  # bytes on each side of an operand
_KINDS: Final = (
    "small values",
    "any values",
    "extreme values",
    "only the least values",
    "only the greatest values",
)

Generator = np.random.Generator


def first_fault(intrinsic: Intrinsic, externs: Externs, trials: int, seed: int) -> Diagnostic | None:
    """An error about the first trial in which the implementation is wrong."""
    desc, impl = _at_start(intrinsic.desc, dense=True), _at_start(intrinsic.impl, dense=False)
    expected, actual = Interpreter(Module((desc,))), Interpreter(Module((impl,)), None, externs)
    outputs = [param in written_params(Module((desc,)), desc) for param in desc.params]
    generator = np.random.default_rng(seed)
    rounds = any(map(_accumulates, statements(desc.body)))

    def run() -> Diagnostic | None:
        for trial in range(trials):
            kind = _KINDS[trial % len(_KINDS)]
            values = [_values(param, kind, generator, modest=rounds) for param in desc.params]
            chosen: dict[Var, int] = {}
            laid = {
                number: _lay_out(
                    param, intrinsic.impl, values[number], chosen, generator, is_dense=trial == 0
                )
                for number, param in enumerate(intrinsic.impl.params)
                if isinstance(param, Buffer)
            }
            before = {number: memory.copy() for number, (memory, _) in laid.items()}
            inputs = {number: view.copy() for number, (_, view) in laid.items()}
            actual(*(laid[n][1] if n in laid else value for n, value in enumerate(values)))
            expected(*values)
            for number, (memory, view) in laid.items():
                param, got = impl.params[number], view.copy()
                if outputs[number]:
                    view[...] = inputs[number]
                    wrong = differences(
                        {param.name: got}, {param.name: values[number]}, {param.name: param.span}, None, None
                    )
                else:
                    wrong = []
                if not wrong and memory.tobytes() != before[number].tobytes():
                    where = f"outside {param.name}" if outputs[number] else f"to {param.name}, or near it"
                    wrong = [Diagnostic("error", f"it writes {where}", param.span)]
                for fault in wrong:
                    strides = ", ".join(f"{var.name}={value}" for var, value in chosen.items())
                    notes = (
                        note(fault.message, fault.span),
                        *fault.notes,
                        note("the description is here", desc.span),
                    )
                    message = (
                        f"{impl.name} differs from its description, on {kind}{strides and f' with {strides}'}"
                    )
                    return Diagnostic("error", message, impl.span, notes)
        return None

    try:
        return externs.isolated(run)
    except TircError as error:
        return error.diagnostic


def _accumulates(stmt: Stmt) -> bool:
    return isinstance(stmt, Store) and update_of(stmt) is not None


def _at_start(func: PrimFunc, *, dense: bool) -> PrimFunc:
    """`func` for arguments that begin where their pointers do; if `dense`, also for row-major ones."""
    offsets = {it.offset: integer(0, it.offset.dtype) for it in func.buffers if isinstance(it.offset, Var)}
    plain = {it: replace(it, offset=None, offset_factor=0) for it in func.buffers}
    if dense:
        plain = {old: replace(new, strides=(), align=None) for old, new in plain.items()}
    params = tuple(plain[it] if isinstance(it, Buffer) else it for it in func.params)
    return replace(Rewriter(offsets, plain).func(func), params=params)


def _values(param: Buffer | Var, kind: str, generator: Generator, *, modest: bool) -> Any:
    """`modest` floats are those whose sums and products are exact, in whatever order they are taken."""
    dtype = param.dtype.scalar
    shape = [int_value(it) or 1 for it in param.shape] if isinstance(param, Buffer) else []
    shape += [param.dtype.lanes] * (param.dtype.lanes > 1)
    low, high, extremes = _range_of(dtype, modest)
    drawn: Array
    if kind == "small values":
        drawn = generator.integers(0 if low >= 0 else -3, 2 if dtype.is_bool else 4, shape)
    elif kind == "any values" and dtype.is_float:
        drawn = generator.integers(-8, 9, shape) / 4 if modest else generator.standard_normal(shape) * 10
    elif kind == "any values":
        drawn = generator.integers(low, high, shape, numpy_dtype(dtype), endpoint=True)
    elif kind == "extreme values":
        rare = 0.02 if dtype.is_float and modest else 1  # or else every sum is NaN
        pool = np.array(extremes, numpy_dtype(dtype))
        drawn = np.where(generator.random(shape) < rare, generator.choice(pool, shape), pool[0])
    else:
        drawn = np.full(shape, low if "least" in kind else high, numpy_dtype(dtype))
    array = np.array(drawn).astype(numpy_dtype(dtype))
    return array if isinstance(param, Buffer) else array.item()


def _range_of(dtype: DType, modest: bool) -> tuple[Any, Any, list[float]]:
    if not dtype.is_float:
        low, high = dtype.limits
        return low, high, [1, low, high, 0, high - 1, max(low, -1)]
    top = 2.0 if modest else greatest(dtype)
    return -top, top, [1.0, -top, top, 0.0, -0.0, np.inf, -np.inf, np.nan]


def _lay_out(
    param: Buffer,
    impl: PrimFunc,
    values: Array,
    chosen: dict[Var, int],
    generator: Generator,
    *,
    is_dense: bool,
) -> tuple[Array, Array]:
    """Random bytes, and a view on them that holds `values`. The strides that it picks go into `chosen`."""
    width, multiple = param.dtype.bytes, offset_multiple(param)
    strides, dense = [], 1
    for number in reversed(range(len(param.shape))):
        stride = param.strides[number] if param.strides else None
        if isinstance(stride, Var) and stride not in chosen:
            is_free = stride in told_variables(impl) and not is_dense
            chosen[stride] = dense + int(generator.integers(0, 8)) * multiple * is_free
        strides.append(dense if stride is None else evaluate(stride, chosen))
        dense = max(dense, strides[-1] * values.shape[number])
    align = max(param.align or 1, DEFAULT_ALIGN) * multiple
    memory = generator.integers(
        0, 2 if param.dtype.is_bool else 256, dense * width + 2 * (_MARGIN + align), np.uint8
    )
    start = _MARGIN + -(address_of(memory) + _MARGIN) % align
    if param.align is None and param.offset_factor and not is_dense:
        start += int(generator.integers(0, 4)) * multiple * width
    steps = [stride * width for stride in strides[::-1]] + [values.itemsize] * (param.dtype.lanes > 1)
    view: Array = np.ndarray(values.shape, values.dtype, memory, start, steps)
    view[...] = values
    return memory, view
