"""A GPU, through the CUDA driver as NVIDIA's `cuda-bindings` presents it.

All work goes to the default stream of the device's primary context, which PyTorch and CuPy use too.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any, Final

from tirc.errors import TircError
from tirc.passes.gpu.device import NAMES, Device

_WITHOUT: Final = "--interpret runs the GPU form without a GPU, and `tirc build -o k.ptx` needs none"
_STREAM: Final = 0
_OLD_DRIVER: Final = "update the NVIDIA driver, or name an older GPU with --target, such as cuda:sm_80"
_FAULT: Final = (
    "a kernel went outside its memory, and this process can no longer use the GPU; "
    "--interpret, without --unchecked, finds the line"
)
#: What to do about a status of the driver.
_HINTS: Final = {
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": _OLD_DRIVER,
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": "install the driver's library libnvidia-ptxjitcompiler",
    "CUDA_ERROR_ILLEGAL_ADDRESS": _FAULT,
    "CUDA_ERROR_LAUNCH_TIMEOUT": "a GPU that drives a display stops a kernel after a few seconds",
}


def _bindings() -> Any:
    try:
        return import_module("cuda.bindings.driver")
    except ImportError:
        hint = f"install it with pip install 'tirc[cuda]'; {_WITHOUT}"
        raise TircError("running on a GPU needs the package cuda-bindings", hint=hint) from None


def current_gpu() -> Gpu:
    """The one that this thread has chosen, as with torch.cuda.set_device; or else the first."""
    api = _bindings()
    try:
        (status,) = api.cuInit(0)
    except RuntimeError:  # the bindings open the driver's library in their first call
        raise TircError("this machine has no NVIDIA driver", hint=_WITHOUT) from None
    if status == api.CUresult.CUDA_ERROR_NO_DEVICE:
        raise TircError(
            "the NVIDIA driver finds no GPU", hint=f"see nvidia-smi and CUDA_VISIBLE_DEVICES; {_WITHOUT}"
        )
    if status != api.CUresult.CUDA_SUCCESS:
        raise TircError(f"the NVIDIA driver does not start: {status.name}", hint=_WITHOUT)
    status, device = api.cuCtxGetDevice()
    return _gpu(api, int(device) if status == api.CUresult.CUDA_SUCCESS else 0)


@cache
def _gpu(api: Any, ordinal: int) -> Gpu:
    return Gpu(api, ordinal)


class Gpu:
    """Its methods are to be called inside `with gpu.active()`. Addresses are integers."""

    def __init__(self, api: Any, ordinal: int) -> None:
        self._api, self.ordinal = api, ordinal
        device = self._call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call("cuDeviceGetAttribute", key, device))

        self.name: Final[str] = (
            self._call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        )
        self.capability: Final = attribute("COMPUTE_CAPABILITY_MAJOR") * 10 + attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        self.shared_bytes: Final = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context = self._call("cuDevicePrimaryCtxRetain", device)

    def _call(self, name: str, *args: object) -> Any:
        """The bindings return a status, and then any results."""
        try:
            status, *results = getattr(self._api, name)(*args)
        except RuntimeError:  # they ask the driver for the newest version of a function that they know
            hint = "update the driver, or for one of CUDA 12, pip install 'cuda-bindings<13'"
            raise TircError(f"the NVIDIA driver is too old for cuda-bindings' {name}", hint=hint) from None
        if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise TircError("there is not enough memory on the GPU")
        if status != self._api.CUresult.CUDA_SUCCESS:
            raise TircError(
                f"the NVIDIA driver answers {name} with {status.name}", hint=_HINTS.get(status.name)
            )
        return results[0] if results else None

    def target(self, wanted: Device | None = None) -> Device:
        """What to compile for. One that is `wanted` is refused if its PTX cannot run here."""
        best = Device.newest_for(self.capability, self.shared_bytes)
        if best is None:
            raise TircError(f"{self.name} is sm_{self.capability}, and tirc needs {NAMES[1]} or later")
        if wanted is not None and wanted.capability > self.capability:
            message = f"code for {wanted.name} cannot run on {self.name}, which is sm_{self.capability}"
            raise TircError(message, hint="give --target cuda to compile for this GPU")
        return (
            best
            if wanted is None
            else wanted._replace(shared_bytes=min(wanted.shared_bytes, self.shared_bytes))
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def _with_owner(self, owner: object, release: str, handle: object) -> None:
        def let_go() -> None:
            with suppress(TircError), self.active():  # after a fault, the context has nothing to give back
                self.wait()
                self._call(release, handle)

        weakref.finalize(owner, let_go).atexit = False

    def allocate(self, owner: object, size: int) -> int:
        """Memory that lasts as long as `owner`. It starts at a multiple of 256."""
        if size >= 2**63:
            raise TircError("there is not enough memory on the GPU")
        address = int(self._call("cuMemAlloc", max(size, 1)))
        self._with_owner(owner, "cuMemFree", address)
        return address

    def holds(self, address: int) -> bool:
        key = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self._api.cuPointerGetAttribute(key, address)
        return bool(status == self._api.CUresult.CUDA_SUCCESS and ordinal == self.ordinal)

    def upload(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyHtoD", target, source, size)

    def download(self, target: int, source: int, size: int) -> None:
        """It waits for the kernels before it."""
        self._call("cuMemcpyDtoH", target, source, size)

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoD", target, source, size)

    def wait(self) -> None:
        """For the work of every stream."""
        self._call("cuCtxSynchronize")

    def load(self, owner: object, ptx: str, shared_bytes: dict[str, int]) -> dict[str, object]:
        """The entries that `shared_bytes` names, each with leave to take that much at its launch."""
        module = self._call("cuModuleLoadData", ptx.encode() + b"\0")
        self._with_owner(owner, "cuModuleUnload", module)
        functions = {name: self._call("cuModuleGetFunction", module, name.encode()) for name in shared_bytes}
        key = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for name, size in shared_bytes.items():
            if size:
                self._call("cuFuncSetAttribute", functions[name], key, size)
        return functions

    def launch(
        self, function: object, grid: Sequence[int], block: Sequence[int], shared_bytes: int, params: int
    ) -> None:
        """`params` is the address of an array that holds the address of each parameter's value."""
        self._call("cuLaunchKernel", function, *grid, *block, shared_bytes, _STREAM, params, 0)

    def seconds(self, work: Callable[[], None]) -> float:
        """How long the device takes over what `work` launches."""
        start, end = self._call("cuEventCreate", 0), self._call("cuEventCreate", 0)
        try:
            self._call("cuEventRecord", start, _STREAM)
            work()
            self._call("cuEventRecord", end, _STREAM)
            self._call("cuEventSynchronize", end)
            return float(self._call("cuEventElapsedTime", start, end)) / 1000
        finally:
            self._api.cuEventDestroy(start)
            self._api.cuEventDestroy(end)
