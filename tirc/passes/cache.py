"""Stage a block's buffer through a chain of memories, each holding one tile.

for io, i in T.grid(4, 16):            for io in range(4):
    ... A[io * 16 + i] ...      ->         A_l1 = T.alloc_buffer((16,), scope="l1")
                                           ... A_l1[ax0] = A[io * 16 + ax0] ...
                                           ... A_l1[i] ...
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from tirc.ir import Module
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class Cache(Pass):
    mode: ClassVar[Literal["read", "write"]]

    block: str
    buffer: str
    scope: tuple[str, ...]
    at: tuple[str, ...] = ()
    consumers: tuple[str, ...] = ()

    def run_module(self, module: Module, context: Context) -> Module:
        from tirc.passes.cache_chain import Chain  # the schedule steps stay out of start-up

        return Chain(module, context, self.mode, self.block, self.consumers).stage(
            self.buffer, self.scope, self.at
        )


class CacheRead(Cache):
    """Have a block read a buffer through caches, each the size of its tile.

    `buffer` is a name, or a number in the block's T.reads. Each `scope` adds a level, from the buffer
    towards the block, and each `at` names the loop in which that level is filled.
    """

    name = "cache-read"
    mode = "read"


class CacheWrite(Cache):
    """Have a block write a buffer through caches, each the size of its tile.

    `buffer` is a name, or a number in the block's T.writes. Each `scope` adds a level, from the buffer
    towards the block, and each `at` names the loop in which that level is written back.
    """

    name = "cache-write"
    mode = "write"
