"""A program on a GPU as a function that Python can call.

A device array is used where it lies. A NumPy array is copied there, and back if it is written. A call
first waits for the work of every stream, and returns when its own is done.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple

import numpy as np

from tirc.analysis.effects import written_params
from tirc.backend.arguments import bind_arguments
from tirc.backend.cuda.alignment import promised
from tirc.backend.cuda.arrays import Block, Outline, interface_of, outline_of
from tirc.backend.cuda.driver import Gpu
from tirc.backend.cuda.host import Runner, Values
from tirc.backend.cuda.program import Program
from tirc.backend.numbers import Array, address_of
from tirc.backend.sizes import reach
from tirc.errors import TircError
from tirc.ir import Buffer, Var

#: Takes a number of calls, and gives the seconds that the device spends on each.
Timer = Callable[[int], float]


class _Staged(NamedTuple):
    """An array, and the place where the kernels find its `size` bytes."""

    array: Array
    address: int
    size: int


class CudaKernel:
    """It may be called from several threads, which take turns."""

    def __init__(self, program: Program, gpu: Gpu) -> None:
        self.program: Final = program
        self.gpu: Final = gpu
        self._written = written_params(program.module, program.func)
        self._runner, self._lock = Runner(program, gpu), threading.Lock()
        self._copies: dict[Buffer | Var, Block] = {}
        #: The arguments of the last call as text, and what they gave, if nothing had to be copied.
        self._last: tuple[str, Values] | None = None

    def __call__(self, *args: object) -> None:
        with self._turn():
            values, staged = self._arguments(args)
            self._runner.start(values)
            self._runner.finish()
            for param, own in staged.items():
                if isinstance(param, Var) or param in self._written:
                    self._copy_back(own)

    @contextmanager
    def timing(self, *args: object) -> Iterator[Timer]:
        """For timing calls by the device's clock. Arrays are copied only once, and not back."""
        with self._turn():
            values = self._arguments(args)[0]

            def launch(calls: int) -> None:
                for _ in range(calls):
                    self._runner.start(values)

            def timer(calls: int) -> float:
                seconds = self.gpu.seconds(lambda: launch(calls))
                self._runner.finish()
                return seconds / calls

            yield timer

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, self.gpu.active():
            self.gpu.wait()
            self._runner.clear()
            yield

    def _arguments(self, args: Sequence[object]) -> tuple[Values, dict[Buffer | Var, _Staged]]:
        params, key = self.program.func.params, None
        if len(args) == len(params):
            described = [interface_of(param, arg) or arg for param, arg in zip(params, args, strict=True)]
            key = repr(described) if all(isinstance(it, dict | int | float) for it in described) else None
        if self._last is not None and self._last[0] == key:
            return self._last[1], {}
        values, staged = self._checked(args)
        self._last = None if staged or key is None else (key, values)
        return values, staged

    def _checked(self, args: Sequence[object]) -> tuple[Values, dict[Buffer | Var, _Staged]]:
        func = self.program.func
        outlines = [*map(outline_of, func.params, args), *args[len(func.params) :]]
        values: Values = dict(bind_arguments(self.program.module, func, outlines, self._written).items())
        staged = {}
        for param, array in zip(func.params, outlines, strict=True):
            if not isinstance(array, np.ndarray) or (isinstance(param, Var) and param.dtype.kind != "handle"):
                continue
            values[param] = address_of(array) if array.size else 0
            if isinstance(array, Outline) and array.size and not self.gpu.holds(address_of(array)):
                message = f"the array for {param.name} is not on GPU {self.gpu.ordinal}, where this runs"
                raise TircError(message, param.span)
            alignment = promised(param) if isinstance(param, Buffer) else 1
            if array.size and (not isinstance(array, Outline) or address_of(array) % alignment):
                staged[param] = self._copy(param, array)
                values[param] = staged[param].address
        return values, staged

    def _copy(self, param: Buffer | Var, array: Array) -> _Staged:
        size = reach(array.shape, array.strides) - 1 + array.itemsize
        if param not in self._copies or self._copies[param].size < size:
            self._copies.pop(param, None)
            self._copies[param] = Block(self.gpu, size)
        move = self.gpu.copy if isinstance(array, Outline) else self.gpu.upload
        move(self._copies[param].address, address_of(array), size)
        return _Staged(array, self._copies[param].address, size)

    def _copy_back(self, staged: _Staged) -> None:
        array, address, size = staged
        if isinstance(array, Outline):
            self.gpu.copy(address_of(array), address, size)
            self.gpu.wait()
        elif array.flags.c_contiguous:
            self.gpu.download(address_of(array), address, size)
        else:  # what lies between its elements is not ours to write
            fetched = np.empty(size, np.uint8)
            self.gpu.download(address_of(fetched), address, size)
            array[...] = np.ndarray(array.shape, array.dtype, fetched, strides=array.strides)
