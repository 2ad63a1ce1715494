"""Pad the strides of temporaries as `storage_align` asked. It comes after they have shrunk.

    Tile = T.alloc_buffer((16, 32), scope="shared")             Tile = T.alloc_buffer(
    ... T.sblock_attr({"buffer_dim_align": [[0, 0, 32, 1]]})  ->     (16, 32), strides=(33, 1), ...)

That spreads a column of the tile over the banks of shared memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tirc.analysis.access import Accesses, accesses_of
from tirc.analysis.alignment import DIM_ALIGN, Alignment, alignments
from tirc.analysis.coordinates import Temporary, temporaries
from tirc.analysis.signature import signature
from tirc.arith import ONE, Facts, to_expr
from tirc.errors import Diagnostic
from tirc.ir import Block, Buffer, Expr, PrimFunc, Stmt
from tirc.ir.rewrite import Rewriter, with_attr
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class AlignStorage(Pass):
    """Pad the strides of each temporary as its buffer_dim_align annotations ask."""

    name = "align-storage"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(map(_asks, statements(func.body))):
            return func
        accesses = accesses_of(func)
        found, padded = dict(temporaries(accesses)), {}
        for storage, axes in _requests(accesses, context).items():
            match found.get(storage):
                case Temporary(is_flat=False) as it if not (it.stretches and len(it.shape) - 1 in axes):
                    padded[storage] = replace(storage, strides=_strides(storage, axes, it.site.facts))
                case other:
                    reason = other.message if isinstance(other, Diagnostic) else "its layout is relied on"
                    context.remark(storage.span, f"{storage.name} is not padded: {reason}")
        return _Padder(buffers=padded).func(func)


def _asks(stmt: Stmt) -> bool:
    return isinstance(stmt, Block) and any(key == DIM_ALIGN for key, _ in stmt.attrs)


def _requests(accesses: Accesses, context: Context) -> dict[Buffer, dict[int, Alignment]]:
    """By storage and axis. Where two blocks disagree, the later one decides."""
    requests: dict[Buffer, dict[int, Alignment]] = {}
    for site in accesses.sites:
        if isinstance(block := site.stmt, Block) and _asks(block):
            _, writes = signature(block, site.facts)
            for request in alignments(block):
                buffer = writes[request.buffer].buffer if request.buffer in range(len(writes)) else None
                if buffer is None or request.axis not in range(len(buffer.shape)):
                    context.remark(
                        block.span, f"{DIM_ALIGN} is ignored: it names no axis that the block writes"
                    )
                else:
                    storage = accesses.places[buffer].storage
                    axis = request.axis + len(storage.shape) - len(buffer.shape)  # of a window's source
                    requests.setdefault(storage, {})[axis] = request
    return requests


def _strides(buffer: Buffer, axes: Mapping[int, Alignment], facts: Facts) -> tuple[Expr, ...]:
    strides, stride = [], ONE
    for axis, extent in reversed(list(enumerate(buffer.shape))):
        if (request := axes.get(axis)) is not None:
            stride += facts.modulo(-stride + request.offset, request.factor)
        strides.append(to_expr(stride, facts, None if stride.constant >= 2**31 else extent.dtype))
        stride *= facts.index(extent)
    return tuple(strides[::-1])


class _Padder(Rewriter):
    """Drops the annotations, now that they have had their effect."""

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        if isinstance(stmt, Block) and _asks(stmt):
            stmt = replace(stmt, attrs=with_attr(stmt.attrs, DIM_ALIGN, None))
        return (stmt,)
