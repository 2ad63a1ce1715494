"""`tirc run`: calls a program once, and shows, saves or compares its results."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tirc.analysis.effects import written_params
from tirc.cli.common import command
from tirc.cli.compiling import Job, compiles
from tirc.cli.launching import Launch, Ready, interruptible, launches, prepare
from tirc.cli.streams import stderr, stdout
from tirc.cli.values import NON_NEGATIVE
from tirc.ir import Buffer

if TYPE_CHECKING:
    from tirc.backend.numbers import Array


@command(
    "tirc run softmax.tir --size rows=4",
    "tirc run blur.tir --interpret --save want.npz",
    "tirc run blur.tir --inputs want.npz --expect want.npz",
    "tirc run offload.tir --lib npu.py --trace-calls",
)
@click.argument("file")
@click.option("--save", metavar="FILE.npz", help="Write every buffer by name, or a graph's out0, out1...")
@click.option("--expect", metavar="FILE.npz", help="Exit with 1 unless the results match these arrays.")
@click.option("--rtol", type=NON_NEGATIVE, help="Relative tolerance of --expect. Default: by type.")
@click.option("--atol", type=NON_NEGATIVE, help="Absolute tolerance of --expect. Default: by type.")
@click.option("--trace-calls", is_flag=True, help="Log each extern call.")
@click.option("--check-calls", is_flag=True, help="Catch an extern that writes outside its access pointers.")
@compiles
@launches
def run(
    job: Job,
    launch: Launch,
    file: str,
    save: str | None,
    expect: str | None,
    rtol: float | None,
    atol: float | None,
    trace_calls: bool,
    check_calls: bool,
) -> bool:
    """Compile a program and run it once.

    Arguments that are not given get seeded random values. Without --save or --expect, it prints a
    summary of the buffers that the program writes, or of a graph function's results.
    """
    import numpy as np

    from tirc.backend.shim import Externs
    from tirc.driver.arrays import differences, load_arrays, save_arrays

    if expect is None and (rtol, atol) != (None, None):
        click.get_current_context().fail("--rtol and --atol need --expect")
    expected = {} if expect is None else load_arrays(expect)
    externs = Externs(job.libs, trace=stderr.line if trace_calls else None, check=check_calls)
    ready = prepare(job, launch, file, externs)

    @interruptible()
    def call() -> tuple[dict[str, Array], object]:
        returned = ready.kernel(*ready.arguments)
        if ready.is_graph:
            return {f"out{at}": np.asarray(result) for at, result in enumerate(returned)}, None
        pairs = zip(ready.entry.params, ready.arguments, strict=True)
        return {param.name: value for param, value in pairs if isinstance(param, Buffer)}, returned

    arrays, returned = externs.isolated(call)
    if save is not None:
        save_arrays(save, arrays)
    if save is None and expect is None:
        _summarise(ready, arrays, returned)
    spans = {buffer.name: buffer.span for buffer in ready.entry.buffers}
    errors = differences(arrays, expected, spans, rtol, atol)
    stderr.report(*errors)
    return bool(errors)


def _summarise(ready: Ready, arrays: dict[str, Array], returned: object) -> None:
    from tirc.report.arrays import show_arrays

    written = (
        arrays.keys() if ready.is_graph else {it.name for it in written_params(ready.module, ready.entry)}
    )
    if written:
        stdout.show(show_arrays({name: array for name, array in arrays.items() if name in written}))
    if returned is not None:
        stdout.line(f"{ready.entry.name} returns {returned}")
