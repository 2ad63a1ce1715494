"""Stage a block's buffer through a chain of memories, each holding one tile.

These classes are only the options. The work is in `cache_chain`, which loads when one of them runs.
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
        from tirc.passes.cache_chain import Chain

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
