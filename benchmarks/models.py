"""Times whole models beside ONNX Runtime, with their planned memory and their cold and cached load times.

    pip install ".[bench]" apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1
    python benchmarks/models.py                      # every network in benchmarks/networks.py
    python benchmarks/models.py resnet18
    python benchmarks/models.py model.onnx --size batch_size=1 --size sequence_length=128

A model goes from ONNX to TensorIR through examples/from_onnx.py. Each library then runs it in a process
of its own, as kernels.py does, and their results must agree. A load counts from `import tirc`, with the
weights in memory; the cached one is in a second process. The user's own cache is not touched.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from kernels import milliseconds

NETWORKS = ("minilm_l6", "mobilenet_v2", "resnet18", "unet")
CONVERTER = Path(__file__).parents[1] / "examples/from_onnx.py"
HEADING = (
    "Model",
    "tirc, ms",
    "ONNX Runtime, ms",
    "Speed-up",
    "Planned bytes",
    "Bound",
    "Cold, s",
    "Cached, s",
)


class Measured(NamedTuple):
    milliseconds: float
    result: np.ndarray  # the first
    load_seconds: float = 0
    inputs: list[np.ndarray] | None = None


def in_new_process(function: Callable[..., Any], *args: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def export(name: str, path: Path) -> None:
    import networks

    networks.export(name, path)


def run_onnxruntime(path: Path, sizes: dict[str, int], threads: int) -> Measured:
    """It chooses the inputs: seeded floats, and ones for integers, which suit token ids and masks."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    runtime, generator, feeds = onnxruntime.InferenceSession(path, settings), np.random.default_rng(0), {}
    for tensor in runtime.get_inputs():
        shape, kind = [sizes.get(it, it) for it in tensor.shape], tensor.type.removeprefix("tensor(")[:-1]
        feeds[tensor.name] = (
            generator.standard_normal(shape, np.float32) if kind == "float" else np.ones(shape, kind)
        )
    result = runtime.run(None, feeds)[0]
    return Measured(milliseconds(lambda: runtime.run(None, feeds)), result, inputs=list(feeds.values()))


def run_tirc(stem: Path, inputs: list[np.ndarray], threads: int) -> Measured:
    weights, start = dict(np.load(f"{stem}.npz")), time.perf_counter()
    import tirc

    model = tirc.compile(Path(f"{stem}.tir"), constants=weights, threads=threads)
    seconds, result = time.perf_counter() - start, model(*inputs)
    first = result[0] if isinstance(result, tuple) else result
    return Measured(milliseconds(lambda: model(*inputs)), first, seconds)


def planned_memory(stem: Path) -> dict[str, int]:
    command = ["plan-memory", f"{stem}.tir", "-O2", "--constants", f"{stem}.npz", "--report", "json"]
    scopes = json.loads(subprocess.check_output([sys.executable, "-m", "tirc", *command]))["scopes"]
    return {key: sum(scope[key] for scope in scopes.values()) for key in ("bytes", "lower_bound")}


def compare(model: str, sizes: list[str], threads: int, folder: Path) -> float:
    """Prints a row, and gives the speed-up."""
    path, stem = Path(model), folder / Path(model).stem
    if model in NETWORKS:
        path, sizes = stem.with_suffix(".onnx"), []
        in_new_process(export, model, path)
    subprocess.run([sys.executable, CONVERTER, path, stem, *(f"--size={it}" for it in sizes)], check=True)
    values = {name: int(value) for name, _, value in (it.partition("=") for it in sizes)}
    peer = in_new_process(run_onnxruntime, path, values, threads)
    plan = planned_memory(stem)
    cold, cached = (in_new_process(run_tirc, stem, peer.inputs, threads) for _ in range(2))
    for own in (cold, cached):
        np.testing.assert_allclose(own.result, peer.result, 1e-3, 1e-3 * np.abs(peer.result).mean())
    speedup = peer.milliseconds / cached.milliseconds
    times = (f"{it:.3g}" for it in (cached.milliseconds, peer.milliseconds, speedup))
    loads = (f"{it.load_seconds:.2f}" for it in (cold, cached))
    print(f"| {' | '.join([stem.name, *times, *(f'{it:,}' for it in plan.values()), *loads])} |", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"an .onnx file, or {', '.join(NETWORKS)}")
    parser.add_argument(
        "--size", action="append", default=[], metavar="NAME=N", help="of an .onnx file's input"
    )
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if unknown := [it for it in options.models if it not in NETWORKS and not Path(it).is_file()]:
        parser.error(f"there is no network or file called {unknown[0]}")
    print(f"| {' | '.join(HEADING)} |\n|{' --- |' * len(HEADING)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        speedups = [
            compare(it, options.size, options.threads, Path(folder)) for it in options.models or NETWORKS
        ]
    print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.2f}")


if __name__ == "__main__":
    main()
