"""The CUDA devices that code is made for, and their limits. Naming one loads neither LLVM nor a driver."""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.errors import Span, TircError, suggest

#: By compute capability: the KiB of shared memory that a block may ask for, and the first PTX that has it.
_GENERATIONS: Final = {
    75: (64, 70),
    80: (163, 70),
    86: (99, 71),
    87: (163, 74),
    89: (99, 78),
    90: (227, 78),
    100: (227, 86),
    120: (99, 87),
}
NAMES: Final = ("cuda", *(f"cuda:sm_{capability}" for capability in _GENERATIONS))
_DEFAULT: Final = 90

#: The most threads or blocks along each axis, on every device.
EXTENTS: Final = {
    "threadIdx.x": 1024,
    "threadIdx.y": 1024,
    "threadIdx.z": 64,
    "blockIdx.x": 2**31 - 1,
    "blockIdx.y": 65535,
    "blockIdx.z": 65535,
}
#: In bytes: the widest load or store of one thread, and the copies that can go on in the background.
VECTOR_BYTES: Final = 16
ASYNC_BYTES: Final = (4, 8, VECTOR_BYTES)
#: Of a block, along all axes together.
MAX_THREADS: Final = 1024
#: More shared memory than this must be asked for at the launch.
STATIC_SHARED_BYTES: Final = 48 << 10


def check_extent(axis: str, extent: int, span: Span | None) -> None:
    if extent > EXTENTS[axis]:
        message = f"{axis} has {extent:,} iterations, but a GPU has at most {EXTENTS[axis]:,} along it"
        raise TircError(message, span, hint="split the loop, and bind only one part")


def is_cuda(target: str | None) -> bool:
    return target is not None and target.partition(":")[0] == "cuda"


class Device(NamedTuple):
    #: Such as 90, for sm_90.
    capability: int
    #: For one block.
    shared_bytes: int
    ptx_version: int

    @staticmethod
    def named(target: str) -> Device:
        """Plain "cuda" is sm_90 here. Code that is about to run asks the driver instead."""
        if target not in NAMES:
            listing, nearest = f"the GPU targets are {', '.join(NAMES)}", suggest(target, NAMES)
            hint = f"{nearest} {listing}" if nearest else listing
            raise TircError(f"no target is called {target}", hint=hint)
        capability = int(target.partition("_")[2] or _DEFAULT)
        shared, ptx_version = _GENERATIONS[capability]
        return Device(capability, shared << 10, ptx_version)

    @staticmethod
    def newest_for(capability: int, shared_bytes: int) -> Device | None:
        """The last one whose PTX runs on a GPU of that capability, with that much shared memory."""
        devices = map(Device.named, NAMES[:0:-1])
        fitting = (it for it in devices if it.capability <= capability and it.shared_bytes <= shared_bytes)
        return next(fitting, None)

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}"

    @property
    def name(self) -> str:
        return f"cuda:{self.architecture}"
