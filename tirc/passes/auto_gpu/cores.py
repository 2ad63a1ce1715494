"""Which products run on tensor cores.

A tensor core adds sixteen exact products to a sum before it rounds. For int8 that is exact. For 16-bit
floats and a float32 sum it is a reordering with fused multiply-adds, which a reduce axis licenses. A
16-bit sum is defined to round after every term, so it would come out visibly other, and is left alone.
"""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.analysis.reduction import update_of
from tirc.ir import Binary, Cast, Load
from tirc.passes.auto_gpu.kernels import Kernels
from tirc.passes.auto_gpu.matrices import Matrices

#: By the types of the operands and of the sum: how intrinsics spell them, and the first GPU that has them.
_TYPES: Final = {
    ("float16", "float32"): ("f16", "f32", 70),
    ("int8", "int32"): ("s8", "s32", 72),
    ("bfloat16", "float32"): ("bf16", "f32", 80),
}
_SHAPE: Final = "16x16x16"


class Intrinsics(NamedTuple):
    loads: tuple[str, str]
    fill: str
    multiply: str
    #: Without the scope at its end.
    store: str
    #: Whether each operand lies with the depth as its last dimension, in shared memory as in global.
    depth_last: tuple[bool, bool]


def intrinsics_for(graph: Kernels, matrices: Matrices) -> Intrinsics | None:
    stage = matrices.stage
    update = update_of(stage.stores[0])
    if update is None or update.op != "+" or not isinstance(term := update.operand, Binary) or term.op != "*":
        return None
    factors = [it.value if isinstance(it, Cast) else it for it in term.args]
    if not all(isinstance(it, Load) and it.dtype is factors[0].dtype for it in factors):
        return None
    types = str(factors[0].dtype), str(update.held.dtype)
    if (types[0], "float32") in _TYPES and types[0] == types[1]:
        message = (
            f"block {stage.block.name} does not use tensor cores: its sum rounds to {types[1]} at each term"
        )
        hint = 'cast both operands to "float32" and sum in that, or tensorize it in a schedule'
        graph.context.remark(stage.block.span, message, hint=hint)
    if types not in _TYPES or not graph.may_split(stage):
        return None
    operand, total, capability = _TYPES[types]
    if graph.gpu.device.capability < capability:
        return None
    depth_last = matrices.runs_along_depth(0), matrices.runs_along_depth(1)
    a, b = "" if depth_last[0] else "_trans", "_trans" if depth_last[1] else ""
    turns = f"_a_trans{b and '_b_trans'}" if a else b
    return Intrinsics(
        (f"wmma_load_{_SHAPE}_{operand}_a{a}_shared", f"wmma_load_{_SHAPE}_{operand}_b{b}_shared"),
        f"wmma_fill_{_SHAPE}_{total}_value",
        f"wmma_sync_{_SHAPE}_{operand}{operand}{total}{turns}",
        f"wmma_store_{_SHAPE}_{total}",
        depth_last,
    )
