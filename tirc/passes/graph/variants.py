"""A kernel that takes one tensor for several of its parameters.

Every kernel is compiled on the promise that what it writes overlaps no other argument. So such a call
gets a kernel of its own, in which the parameters are one buffer and every analysis sees that.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tirc.analysis.graph.calls import Parameter
from tirc.ir import Buffer, Data, PrimFunc, Stmt, View
from tirc.ir.graph import Invoke, Operand
from tirc.ir.rewrite import Rewriter
from tirc.passes.graph.base import Kernels


def can_merge(kernel: PrimFunc, merged: Mapping[Buffer, Buffer]) -> bool:
    """Whether the kernel can do without the keys of `merged`, and use their values."""
    is_plain = all(it.layout == it.shape for pair in merged.items() for it in pair)
    rest = replace(kernel, params=tuple(param for param in kernel.params if param not in merged))
    return is_plain and set(rest.sizes) == set(kernel.sizes)


class _Merger(Rewriter):
    """Views that have become the same are one buffer too, which keeps their loops as fast as they were."""

    def __init__(self, buffers: Mapping[Buffer, Buffer], params: Iterable[Parameter]) -> None:
        super().__init__(buffers=buffers)
        self._views: dict[object, Buffer] = {}
        self._params = set(params)

    def top(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        if isinstance(stmt, View) and isinstance(stmt.data, Data) and stmt.data.buffer in self._params:
            buffer = stmt.buffer
            key = stmt.data.buffer, buffer.dtype, buffer.shape, buffer.strides, buffer.offset
            if self._views.setdefault(key, buffer) is not buffer:
                self.buffers[buffer] = self._views[key]
                return ()
        return (stmt,)


def merged_call(
    kernels: Kernels, call: Invoke, given: Mapping[Parameter, Operand], merged: Mapping[Buffer, Buffer]
) -> Invoke:
    """`call` without the arguments for the keys of `merged`."""
    key = call.callee, tuple(merged.items())
    if key not in kernels.made:
        kernel = kernels.module.entry(call.callee)
        params = tuple(param for param in kernel.params if param not in merged)
        alike = {a: b for a, b in merged.items() if (a.dtype, a.shape) == (b.dtype, b.shape)}
        views = [View(a, Data(b), a.span) for a, b in merged.items() if a not in alike]
        merger = _Merger(alike, params)
        body = (*views, *[new for stmt in kernel.body for new in merger.top(stmt)])
        kernels.made[key] = kernels.add(replace(kernel, params=params, body=body), "inplace")
    args = tuple(arg for param, arg in given.items() if param not in merged)
    return replace(call, callee=kernels.made[key].name, args=args)
