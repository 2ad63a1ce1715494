"""Which steps there are. A family's module is loaded when one of its steps is first used."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Final

from tirc.errors import TircError, suggest

_FAMILIES: Final = {
    "lookup": "get_sblock get_loops get_child_blocks get_producers get_consumers get_output_blocks "
    "work_on enter_postproc",
    "sampling": "sample_categorical sample_perfect_tile sample_partitioned_tile sample_compute_location",
    "loops.counting": "split fuse add_unit_loop",
    "loops.partition": "loop_partition",
    "loops.reorder": "reorder",
    "loops.merge": "merge",
    "loops.marks": "parallel vectorize unroll bind annotate unannotate",
    "placement.compute_at": "compute_at reverse_compute_at",
    "placement.inline": "compute_inline reverse_compute_inline",
    "placement.rolling": "rolling_buffer",
    "staging.cache": "cache_read cache_write cache_inplace",
    "staging.reindex": "reindex reindex_cache_read reindex_cache_write",
    "staging.storage": "set_scope storage_align",
    "reductions.decompose": "decompose_reduction",
    "reductions.rfactor": "rfactor",
    "layout.relayout": "transform_layout",
    "layout.block_layout": "transform_block_layout",
    "layout.padding": "decompose_padding",
    "layout.einsum": "pad_einsum",
    "intrinsics.blockize": "blockize",
    "intrinsics.tensorize": "tensorize",
}
#: The module of each step, in tirc.schedule.
STEPS: Final = {name: module for module, names in _FAMILIES.items() for name in names.split()}

_OLDER_NAMES: Final = {"get_block": "get_sblock"}

#: Steps of TVM's that tirc does not have, and what to do instead.
_ABSENT: Final = {
    "annotate_buffer_access": "remove the line: tirc infers regions from the body",
    "unsafe_hide_buffer_access": "remove the line: tirc infers regions from the body",
    "unsafe_set_dtype": "it would change results, so change the type in the program",
    "fuse_reduction_epilogue": "use reverse_compute_at to run the epilogue in the reduction's loops",
    "read_at": "use cache_read, and then compute_at",
    "write_at": "use cache_write, and then reverse_compute_at",
    "reorder_block_iter_var": "use transform_block_layout",
    "cache_index": "remove the line: it does not change results",
    "set_axis_separator": "remove the line: tirc's memory is flat",
    "can_decompose_padding": "call decompose_padding, which says why if it cannot",
}


def find_step(name: str) -> Callable[..., object]:
    name = _OLDER_NAMES.get(name, name)
    if name in STEPS:
        function: Callable[..., object] = getattr(import_module(f"tirc.schedule.{STEPS[name]}"), name)
        return function
    if name in _ABSENT:
        raise TircError(f"tirc does not have the step {name}", hint=_ABSENT[name])
    raise TircError(f"unknown step {name}", hint=suggest(name, STEPS) or f"the steps are {', '.join(STEPS)}")
