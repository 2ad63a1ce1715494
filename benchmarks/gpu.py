"""Times the code that tirc generates for a GPU beside PyTorch.

    pip install ".[cuda]" torch
    python benchmarks/gpu.py                  # the wmma convolution, a float16 matmul and a stencil
    python benchmarks/gpu.py matmul

Both work on arrays that are on the device already, and are timed by its clock. Each batch of calls is
queued while the device is kept waiting, so that neither pays for Python. PyTorch gets the layout that suits
it, and scores the best of its ways to write the operation.
Values are compared first, on small whole numbers, whose sums are exact in any order.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tirc
from tirc.driver.timing import sampled

ROOT = Path(__file__).parent.parent
#: In seconds, for each contender.
DURATION = 1.0
#: The calls of a batch, and the cycles that the device waits before it: about 10 ms, in which to queue them.
CALLS, WAIT = 40, 20_000_000


class Peer(NamedTuple):
    """Ways to compute the result in PyTorch, and what gives that result the program's layout."""

    calls: list[Callable]
    relaid: Callable = lambda result: result


def convolution(images, weights) -> Peer:
    """The program has its batch and channels in blocks of 16. cuDNN does best with the channels last.

    The program sums in float16, and cuDNN in float32.
    """
    import torch

    x = images.permute(0, 4, 3, 5, 1, 2).flatten(2, 3).flatten(0, 1)
    w = weights.permute(3, 5, 2, 4, 0, 1).flatten(2, 3).flatten(0, 1)
    x, w = (it.contiguous(memory_format=torch.channels_last) for it in (x, w))
    return Peer(
        [lambda: torch.nn.functional.conv2d(x, w, padding=1)],
        lambda y: y.unflatten(1, (-1, 16)).unflatten(0, (-1, 16)).permute(0, 4, 5, 2, 1, 3),
    )


def matmul(a, b) -> Peer:
    return Peer([lambda: a @ b])


def stencil(x) -> Peer:
    from torch.nn import functional as nn

    image, ones, border = x[None, None], x.new_ones(1, 1, 3, 3), [1] * 4
    return Peer(
        [
            lambda: nn.pad(nn.conv2d(image, ones, padding=3), border),
            lambda: nn.pad(nn.avg_pool2d(nn.pad(image, [2] * 4), 3, 1, 1, divisor_override=1), border),
        ],
        lambda y: y[0, 0],
    )


class Case(NamedTuple):
    program: Path
    schedule: Path | None
    peer: Callable[..., Peer]
    #: The speed to aim at, as a multiple of PyTorch's.
    aim: float | None


CASES = {
    "convolution": Case(
        ROOT / "examples/tensorize/wmma_conv.tir",
        ROOT / "examples/tensorize/wmma_conv.sched",
        convolution,
        None,
    ),
    "matmul": Case(ROOT / "examples/matmul_f16.tir", None, matmul, 0.5),
    "stencil": Case(ROOT / "benchmarks/programs/stencil.tir", None, stencil, 2),
}


def checked_operands(case: Case, kernel: Callable, device: str) -> list:
    """The program's inputs and then its output, on which the kernel agrees with every way of PyTorch's."""
    import torch

    torch.manual_seed(0)
    operands = [
        torch.randint(-1, 2, [size.value for size in it.shape], device=device).to(
            getattr(torch, str(it.dtype))
        )
        for it in tirc.parse(case.program).entry().buffers
    ]
    kernel(*operands)
    peer = case.peer(*operands[:-1])
    for call in peer.calls:  # cuDNN may take a transform that rounds
        torch.testing.assert_close(operands[-1], peer.relaid(call()), rtol=0, atol=0.4)
    return operands


def torch_timer(call: Callable) -> Callable[[int], float]:
    import torch

    def timer(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls

    return timer


def best_seconds(timer: Callable[[int], float]) -> float:
    """A call from Python takes longer than a small kernel, which would otherwise not be what is timed."""
    import torch

    def queued(_batch: int) -> float:
        torch.cuda._sleep(WAIT)  # on the default stream, which both use
        return timer(CALLS)

    return sampled(queued, DURATION, least=0).best


def compare(case: Case, kernel: Callable) -> tuple[float, float]:
    """The seconds for a call of tirc's and of PyTorch's."""
    operands = checked_operands(case, kernel, "cuda")
    for operand in operands[:-1]:
        operand.normal_()  # a GPU draws less power on whole numbers, and so runs faster
    with kernel.timing(*operands) as timer:
        ours = best_seconds(timer)
    calls = case.peer(*operands[:-1]).calls
    return ours, min(best_seconds(torch_timer(call)) for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(CASES))
    names = parser.parse_args().programs or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no program called {unknown[0]}")
    try:
        kernels = [
            tirc.compile(CASES[it].program, schedule=CASES[it].schedule, target="cuda") for it in names
        ]
    except tirc.TircError as error:
        sys.exit(f"{error}\nNothing was timed: this benchmark needs an NVIDIA GPU.")
    try:
        import torch
    except ImportError:
        sys.exit("Nothing was timed: PyTorch is not installed.")
    if not torch.cuda.is_available():
        sys.exit("Nothing was timed: this PyTorch has no GPU. Install a build for CUDA.")
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Microseconds | tirc | PyTorch | Speed-up | Aim |\n| --- | --- | --- | --- | --- |")
    for name, kernel in zip(names, kernels, strict=True):
        ours, theirs = compare(CASES[name], kernel)
        cells = (
            name,
            f"{ours * 1e6:.1f}",
            f"{theirs * 1e6:.1f}",
            f"{theirs / ours:.2f}",
            CASES[name].aim or "",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
