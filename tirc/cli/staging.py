"""The commands that stage a buffer through other memories: `cache-read` and `cache-write`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from tirc.cli.common import combine, command
from tirc.cli.compiling import Job, capacity_option, compiles, output_option
from tirc.cli.values import listed
from tirc.driver.options import OptionError
from tirc.errors import suggest
from tirc.passes.cache import Cache, CacheRead, CacheWrite

_options = combine(
    click.argument("file"),
    click.option("--block", metavar="NAME", required=True, help="The block that is to use the cache."),
    click.option(
        "--buffer", metavar="NAME|N", required=True, help="By name, or by its number in T.reads or T.writes."
    ),
    click.option(
        "--scope",
        metavar="SCOPE",
        multiple=True,
        required=True,
        help="The cache's memory. Repeat it for a chain, from the buffer towards the block.",
    ),
    click.option(
        "--at", metavar="LOOP", multiple=True, help="Hold one iteration's tile. One for each --scope."
    ),
    click.option(
        "--consumers", metavar="A,B", multiple=True, help="The other blocks that are to use the cache."
    ),
    capacity_option,
    output_option,
    compiles,
)


@command(
    "tirc cache-read staging.tir --block C --buffer A \\\n  --scope l2 --at io --scope l1 --at ko",
    "tirc cache-read staging.tir --block C --buffer 1 --scope l1 --capacity l1=512",
)
@_options
def cache_read(job: Job, /, **options: Any) -> None:
    """Have a block read a buffer through caches, each the size of its tile.

    With --capacity and no --at, a cache goes in the outermost loop whose tile fits.
    """
    _stage(job, CacheRead, **options)


@command(
    "tirc cache-write staging.tir --block C --buffer C --scope local --at jo",
    "tirc cache-write staging.tir --block C --buffer 0 --scope l1 --capacity l1=4K",
)
@_options
def cache_write(job: Job, /, **options: Any) -> None:
    """Have a block write a buffer through caches, each the size of its tile.

    With --capacity and no --at, a cache goes in the outermost loop whose tile fits.
    """
    _stage(job, CacheWrite, **options)


def _stage(
    job: Job,
    kind: type[Cache],
    file: str,
    block: str,
    buffer: str,
    scope: tuple[str, ...],
    at: tuple[str, ...],
    consumers: Sequence[str],
    capacity: Sequence[tuple[str, int]],
    output: str,
) -> None:
    if job.emits_schedule:
        hint = "in a schedule, use cache_read with compute_at, or cache_write with reverse_compute_at"
        raise OptionError(
            f"{kind.name} has no schedule to emit: no step sizes a cache to its tile", hint=hint
        )
    for name, _ in capacity:
        if name not in scope:
            raise OptionError(f"--capacity names {name}, which no --scope does", hint=suggest(name, scope))
    job.compilation.context.capacity = dict(capacity)
    names = listed(consumers)
    job.emit(job.compilation.transform(job.parse(file), [kind(block, buffer, scope, at, names)]), output)
