"""Which outputs of a call could be computed over which inputs, if those were needed no longer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tirc.analysis.access import accesses_of
from tirc.analysis.arenas import scratch_of
from tirc.analysis.graph.calls import Passing, pair_up
from tirc.analysis.graph.memory import Memory, Root, Touch
from tirc.analysis.graph.sizes import GraphSizes
from tirc.analysis.overwrite import may_overwrite
from tirc.ir import Buffer, Module, PrimFunc
from tirc.ir.build import binary
from tirc.ir.graph import AllocTensor, Binding, Invoke
from tirc.ir.graph_types import product, tensor_of

_ANSWERS: WeakKeyDictionary[PrimFunc, dict[tuple[Buffer, Buffer], bool]] = WeakKeyDictionary()


class Takeover(NamedTuple):
    output: Root
    input: Touch
    #: The parameters that would be one with the input's: the output's, and any other that gets the input.
    merged: dict[Buffer, Buffer]


def takeovers(module: Module, memory: Memory, sizes: GraphSizes, call: Binding) -> Iterator[Takeover]:
    if not isinstance(call, Invoke) or call.extern:
        return
    kernel, touches = module.entry(call.callee), memory.touches[call]
    scratch = scratch_of(kernel)
    own = [(it, it.param) for it in touches if isinstance(it.param, Buffer) and it.param not in scratch]
    for written, new in own:
        output = memory.fresh_root(call, written.operand) if written.writes else None
        for read, old in own if output and output not in memory.escaped else ():
            assert output is not None
            if (
                read.writes
                or (old.dtype, old.align) != (new.dtype, new.align)
                or not _can_host(memory, read, output)
            ):
                continue
            counts = product(tensor_of(read.operand).shape), product(output.tensor.shape)
            if counts[0] != counts[1] and not sizes.decide(binary("==", *counts)):
                continue
            readers = [it for it in touches if not set(it.ref.roots).isdisjoint(read.ref.roots)]
            params = [param for it, param in own if it.ref is read.ref and not it.writes]
            is_safe = len(params) == len(readers) and all(_may_overwrite(kernel, it, new) for it in params)
            if is_safe and Passing(kernel, pair_up(kernel, call, call.args)).surely_fits(sizes):
                yield Takeover(output, read, {param: old for param in (*params, new) if param is not old})


def _can_host(memory: Memory, read: Touch, output: Root) -> bool:
    return read.ref.whole and all(
        isinstance(root.origin, AllocTensor)
        and not root.origin.args
        and root.scope == output.scope
        and root not in memory.escaped
        for root in read.ref.roots
    )


def _may_overwrite(kernel: PrimFunc, old: Buffer, new: Buffer) -> bool:
    answers = _ANSWERS.setdefault(kernel, {})
    if (old, new) not in answers:
        answers[old, new] = may_overwrite(accesses_of(kernel), old, new)
    return answers[old, new]
