"""Arrays on a GPU: tirc's own, and those of other libraries, which show a `__cuda_array_interface__`."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from types import SimpleNamespace
from typing import Any, Final

import numpy as np

from tirc.backend.cuda.driver import Gpu
from tirc.backend.numbers import Array, address_of, numpy_dtype
from tirc.errors import TircError
from tirc.ir import Buffer, Var


class Block:
    """Device memory, which is given back with this object."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu: Final = gpu
        self.size: Final = size
        with gpu.active():
            self.address: Final = gpu.allocate(self, size)


class DeviceArray:
    """A dense array on a GPU. `torch.as_tensor` and `cupy.asarray` take it without a copy."""

    def __init__(self, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.block: Final = block
        self.shape: Final = shape
        self.dtype: Final = dtype

    @staticmethod
    def empty(gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return DeviceArray(Block(gpu, prod(shape) * dtype.itemsize), shape, dtype)

    @staticmethod
    def of(gpu: Gpu, array: Array) -> DeviceArray:
        copy, dense = DeviceArray.empty(gpu, array.shape, array.dtype), np.ascontiguousarray(array)
        if dense.size:
            with gpu.active():
                gpu.upload(copy.block.address, address_of(dense), dense.nbytes)
        return copy

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        address = self.block.address if prod(self.shape) else 0
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (address, False),
            "strides": None,
            "version": 3,
        }

    def numpy(self) -> Array:
        """A copy on the host."""
        array, gpu = np.empty(self.shape, self.dtype), self.block.gpu
        if array.size:
            with gpu.active():
                gpu.download(address_of(array), self.block.address, array.nbytes)
        return array

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype.name}{list(self.shape)})"


class Outline(np.ndarray[Any, Any]):
    """The type, layout and address of a device array, for checking arguments. No element may be read."""

    def __repr__(self) -> str:
        return f"a device array of {self.dtype.name}{list(self.shape)}"

    __str__ = __repr__


def interface_of(param: Buffer | Var, arg: object) -> Mapping[str, Any] | None:
    """How `arg` describes itself, if it is on a device."""
    try:
        return getattr(arg, "__cuda_array_interface__", None)
    except (RuntimeError, TypeError) as refusal:  # as from a tensor that requires gradients
        message = f"the array for {param.name} does not lend its memory: {refusal}"
        raise TircError(message, param.span) from None


def outline_of(param: Buffer | Var, arg: object) -> object:
    """An `Outline` if `arg` is on a device, and else `arg` itself."""
    interface = interface_of(param, arg)
    if interface is None:
        return arg
    if interface.get("mask") is not None:
        raise TircError(f"{param.name} cannot take an array with a mask", param.span)
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.kind == "V" and param.dtype.kind == "bfloat" and dtype.itemsize == 2:  # it has no name there
        dtype = numpy_dtype(param.dtype)
    if not prod(shape):
        return np.empty(shape, dtype).view(Outline)
    fields = {"shape": shape, "typestr": interface["typestr"], "data": tuple(interface["data"]), "version": 3}
    strides = interface.get("strides")
    described = SimpleNamespace(__array_interface__={**fields, "strides": strides and tuple(strides)})
    return np.asarray(described).view(dtype).view(Outline)
