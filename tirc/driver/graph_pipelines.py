"""The passes for graph functions, around those for kernels. They load only for a module that needs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from tirc.driver import pipelines
from tirc.passes.auto import AutoSchedule
from tirc.passes.auto_gpu import AutoScheduleGpu
from tirc.passes.base import Pass
from tirc.passes.fusion import FuseCalls
from tirc.passes.graph.call_in_place import CallInPlace
from tirc.passes.graph.check_graphs import CheckGraphs
from tirc.passes.graph.copy_skipped import CopySkipped
from tirc.passes.graph.explicit_outputs import ExplicitOutputs
from tirc.passes.graph.fold_constants import FoldConstants
from tirc.passes.graph.hoist_temporaries import HoistTemporaries
from tirc.passes.graph.inline_calls import InlineCalls
from tirc.passes.graph.merge_kernels import MergeKernels
from tirc.passes.graph.order_calls import OrderCalls
from tirc.passes.graph.pack_tensors import PackTensors
from tirc.passes.graph.remove_dataflow import RemoveDataflow
from tirc.passes.graph.remove_purity import RemovePurity
from tirc.passes.graph.split_storage import SplitStorage
from tirc.passes.graph.view_reshapes import ViewReshapes
from tirc.passes.remove_blocks import RemoveBlocks
from tirc.passes.share_storage import ShareStorage

_SCHEDULERS: Final = AutoSchedule, AutoScheduleGpu


def with_graphs(kernels: Sequence[Pass]) -> list[Pass]:
    """A pipeline that takes graphs as far as `kernels` takes kernels: checked, lowered, or planned."""
    if not any(isinstance(step, RemoveBlocks) for step in kernels):
        return [CheckGraphs(), *kernels]
    whole = [CheckGraphs(), RemoveDataflow(), InlineCalls()]
    explicit = [RemovePurity(), ExplicitOutputs()]
    share = next((step for step in kernels if isinstance(step, ShareStorage)), None)
    if share is None:
        return [*whole, *explicit, *kernels]
    return [
        *whole,
        *(FuseCalls(type(it) is AutoSchedule) for it in kernels if type(it) in _SCHEDULERS),
        FoldConstants(),
        *explicit,
        SplitStorage(),
        ViewReshapes(),
        CopySkipped(),
        MergeKernels(),
        *kernels,
        HoistTemporaries(share.native),
        OrderCalls(),
        CallInPlace(),
        PackTensors(share.align, share.threads, share.native),
    ]


def _named(kernels: Callable[[], list[Pass]]) -> Callable[[], list[Pass]]:
    return lambda: with_graphs(kernels())


PIPELINES: Final = {name: _named(kernels) for name, kernels in pipelines.PIPELINES.items()}

PASSES: Final[Mapping[str, type[Pass]]] = {
    **pipelines.passes(),
    **{step.name: type(step) for step in with_graphs(pipelines.lowering(2))},
}
