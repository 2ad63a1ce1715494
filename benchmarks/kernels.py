"""Times the code that tirc generates beside PyTorch, ONNX Runtime and NumPy.

    pip install ".[bench]"
    python benchmarks/kernels.py                     # every program in benchmarks/programs
    python benchmarks/kernels.py softmax matmul --plot speed.svg

Each library runs in a process of its own, because an idle thread pool spins. It is called from Python
on the same seeded arrays for a second, and scores the tenth percentile of its times. A library that
is not installed is left out; one whose values differ from tirc's is an error.
"""

import argparse
import importlib.util
import io
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

PROGRAMS = Path(__file__).with_name("programs")
Call = Callable[[], object]


def operands(name: str) -> list[np.ndarray]:
    """The program's inputs, and then its output."""
    import tirc
    from tirc.backend.inputs import random_arguments

    module = tirc.parse(PROGRAMS / f"{name}.tir")
    arrays = random_arguments(module, module.entry(), {}, {})
    for array in arrays:
        if array.dtype.itemsize == 1:  # some libraries saturate sums of larger bytes
            array %= 64
    return arrays


def in_torch(name: str) -> Callable[..., object]:
    import torch
    from torch.nn import functional as nn

    def cell(image, row, column):
        return image[row : image.shape[0] - 2 + row, column : image.shape[1] - 2 + column]

    def box(image):
        first, *others = (cell(image, row, column) for row in range(3) for column in range(3))
        return sum(others, first)

    def harris(image):
        dx = sum(weight * (cell(image, n, 2) - cell(image, n, 0)) for n, weight in enumerate((1, 2, 1)))
        dy = sum(weight * (cell(image, 2, n) - cell(image, 0, n)) for n, weight in enumerate((1, 2, 1)))
        xx, xy, yy = box(dx * dx), box(dx * dy), box(dy * dy)
        return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2

    return {
        "attention": lambda *qkv: nn.scaled_dot_product_attention(*(it[None] for it in qkv))[0],
        "conv2d": lambda x, w: nn.conv2d(x, w, padding=1).relu(),
        "dense_bias_gelu": lambda x, w, bias: nn.gelu(nn.linear(x, w, bias)),
        "dense_int8": lambda a, b: torch._int_mm(a.view(torch.int8), b.T),
        "depthwise": lambda x, w: nn.conv2d(x, w, padding=1, groups=int(x.shape[1])),
        "gemv": nn.linear,
        "harris": harris,
        "layer_norm": lambda x, gamma, beta: nn.layer_norm(x, [int(x.shape[1])], gamma, beta),
        "matmul": torch.matmul,
        "softmax": lambda x: x.softmax(-1),
        "stencil": lambda x: nn.pad(box(nn.pad(x, [3] * 4)), [1] * 4),
        "transpose": lambda x: x.T.contiguous(),
    }[name]


def call_tirc(name: str, arrays: list[np.ndarray], threads: int) -> Call:
    import tirc

    kernel = tirc.compile(PROGRAMS / f"{name}.tir", threads=threads)

    def call() -> np.ndarray:
        kernel(*arrays)
        return arrays[-1]

    return call


def call_torch(name: str, arrays: list[np.ndarray], threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    function, inputs = in_torch(name), [torch.from_numpy(array) for array in arrays[:-1]]
    return lambda: function(*inputs)


def call_onnxruntime(name: str, arrays: list[np.ndarray], threads: int) -> Call:
    import onnx.parser
    import onnxruntime
    import torch

    feeds = {f"in{number}": array for number, array in enumerate(arrays[:-1])}
    if name == "dense_int8":  # PyTorch does not export it
        model = onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 20]>
            dense (uint8[m, k] in0, int8[n, k] in1) => (int32[m, n] out) {
                columns = Transpose(in1)
                out = MatMulInteger(in0, columns)
            }""").SerializeToString()
    else:
        module, file = torch.nn.Module(), io.BytesIO()
        module.forward = in_torch(name)
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, inputs, file, input_names=list(feeds), dynamo=False)
        model = file.getvalue()
    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    runtime = onnxruntime.InferenceSession(model, settings)
    return lambda: runtime.run(None, feeds)[0]


def call_numpy(name: str, arrays: list[np.ndarray], threads: int) -> Call | None:
    if name not in ("matmul", "gemv"):
        return None
    a, b, out = arrays
    b = b.T if name == "gemv" else b
    return lambda: np.matmul(a, b, out=out)


LIBRARIES = {"tirc": call_tirc, "torch": call_torch, "onnxruntime": call_onnxruntime, "numpy": call_numpy}


def measure(library: str, name: str, threads: int) -> tuple[float, np.ndarray] | None:
    """Milliseconds for a call, and its result."""
    if (call := LIBRARIES[library](name, operands(name), threads)) is None:
        return None
    result = np.array(np.from_dlpack(call()))
    return milliseconds(call), result


def milliseconds(call: Call) -> float:
    """The tenth percentile of the calls in a second."""
    times, end = [], time.perf_counter() + 1
    while (start := time.perf_counter()) < end or len(times) < 5:
        call()
        times.append(time.perf_counter() - start)
    return float(np.quantile(times, 0.1)) * 1e3


def compare(name: str, threads: int) -> dict[str, float]:
    times, results = {}, {}
    for library in filter(importlib.util.find_spec, LIBRARIES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(measure, library, name, threads).result()
        if measured is not None:
            times[library], results[library] = measured
            slack = 1e-3 * np.abs(results["tirc"]).mean()
            np.testing.assert_allclose(results[library], results["tirc"], 1e-3, slack, err_msg=library)
    return times


def plot(speedups: dict[str, float], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tirc"}
    ranked = dict(sorted(speedups.items(), key=lambda item: item[1]))
    figure, axes = pyplot.subplots(figsize=(7, 0.3 * len(ranked) + 1), layout="constrained")
    axes.bar_label(axes.barh(list(ranked), list(ranked.values()), color="#3b7dd8"), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("speed of tirc over the fastest other library")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    known = sorted(path.stem for path in PROGRAMS.glob("*.tir"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(known))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    if unknown := [name for name in options.programs if name not in known]:
        parser.error(f"there is no program called {unknown[0]}")
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(options.threads))
    print(f"| Milliseconds | {' | '.join(LIBRARIES)} | Speed-up |\n|{' --- |' * (len(LIBRARIES) + 2)}")
    speedups = {}
    for name in options.programs or known:
        times = compare(name, options.threads)
        cells = [f"{times[library]:.3g}" if library in times else "" for library in LIBRARIES]
        if others := [value for library, value in times.items() if library != "tirc"]:
            speedups[name] = min(others) / times["tirc"]
        print(f"| {name} | {' | '.join(cells)} | {f'{speedups[name]:.2f}' if others else ''} |", flush=True)
    if speedups:
        print(f"\nGeometric mean: {statistics.geometric_mean(speedups.values()):.2f}")
    if speedups and options.plot:
        plot(speedups, options.plot)


if __name__ == "__main__":
    main()
