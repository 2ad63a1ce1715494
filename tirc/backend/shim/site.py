"""One extern call in a program, bound to its kernel."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Final, TypeAlias

import numpy as np

from tirc.backend.numbers import fitting, numpy_dtype
from tirc.backend.shim.checking import Checker
from tirc.backend.shim.libraries import PythonKernel, describe, raised_at
from tirc.backend.shim.pointers import Operand, Pointer, memory, origin
from tirc.errors import TircError
from tirc.ir import HANDLE, VOID, BufferUse, Call, DType, Expr, Str, Var

Argument: TypeAlias = int | float | Pointer

_SLOT: Final = 8
_POINTER_SLOTS: Final = struct.Struct("QqQQ")
_ENTRY: Final = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


def _c_type(dtype: DType) -> type[ctypes._CData] | None:
    """ctypes has no 16-bit floats. They travel in the low bits of a float register, as in a double."""
    if dtype is VOID:
        return None
    return ctypes.c_double if dtype.is_half else np.ctypeslib.as_ctypes_type(numpy_dtype(dtype))


def _to_bytes(value: float, dtype: DType) -> bytes:
    return np.array(value, numpy_dtype(dtype)).tobytes()


def _from_bytes(data: bytes, dtype: DType) -> float:
    value: float = np.frombuffer(data, numpy_dtype(dtype), 1).item()
    return value


def _box_half(value: float, dtype: DType) -> float:
    """The double with `value` in its low bits, and above them the ones that RISC-V asks for."""
    boxed: float = struct.unpack("d", _to_bytes(value, dtype).ljust(_SLOT, b"\xff"))[0]
    return boxed


class Site:
    """The package's docstring says how native code uses `direct`, `address`, `counter` and `slots`."""

    def __init__(
        self,
        call: Call,
        lets: Mapping[Var, Expr],
        kernel: int | PythonKernel,
        counter: ctypes.c_int32 | None,
        trace: Callable[[str], object] | None,
        checker: Checker | None,
    ) -> None:
        self.call = call
        self._origins = [origin(arg, lets) for arg in call.args]
        self._kernel = kernel
        self._in_flight = ctypes.c_int32() if counter is None else counter
        self._trace = trace
        self._checker = checker
        self.direct = isinstance(kernel, int) and trace is None and checker is None
        self.counter = 0 if counter is None else ctypes.addressof(counter)
        self.slots = 1 + sum(4 if arg.dtype is HANDLE else 1 for arg in call.args)
        self.failure: BaseException = RuntimeError(f"no call of {call.name} has failed")

    @cached_property
    def address(self) -> int:
        if self.direct and isinstance(self._kernel, int):
            return self._kernel
        self._entry = _ENTRY(self._enter)  # the address is valid as long as this lives
        return ctypes.cast(self._entry, ctypes.c_void_p).value or 0

    def invoke(self, args: Sequence[Argument]) -> float | None:
        """Makes the call. A pointer comes back as its address."""
        if self._trace is not None:
            shown = ", ".join(map(self._show, self._origins, self._operands(args)))
            place = f"{self.call.span}: " if self.call.span else ""
            self._trace(f"{place}{self.call.name}({shown})")
        if self._checker is None:
            return self._run(args)
        operands = {at: arg for at, arg in enumerate(self._operands(args)) if isinstance(arg, Operand)}
        with self._checker.watching(self.call, operands) as moved:
            result = self._run([moved.pointers.get(at, arg) for at, arg in enumerate(args)])
        return moved.restore(int(result or 0)) if self.call.dtype is HANDLE else result

    def _operands(self, args: Sequence[Argument]) -> list[Argument | Operand]:
        return [
            Operand(use, arg) if isinstance(use, BufferUse) and isinstance(arg, Pointer) and arg.end else arg
            for use, arg in zip(self._origins, args, strict=True)
        ]

    @staticmethod
    def _show(expr: Expr, arg: Argument | Operand) -> str:
        if isinstance(expr, Str):
            return repr(expr.value)
        if isinstance(arg, Pointer):
            return hex(arg.address)
        return str(arg if isinstance(arg, Operand) else numpy_dtype(expr.dtype).type(arg))

    def _run(self, args: Sequence[Argument]) -> float | None:
        if isinstance(self._kernel, int):
            return self._run_native(args)
        return self._run_python(self._kernel, args)

    @cached_property
    def _function(self) -> Callable[..., float | None]:
        assert isinstance(self._kernel, int)
        types = [ctype for arg in self.call.args if (ctype := _c_type(arg.dtype))]
        return ctypes.CFUNCTYPE(_c_type(self.call.dtype), *types)(self._kernel)

    def _run_native(self, args: Sequence[Argument]) -> float | None:
        values: list[float] = []
        for expr, arg in zip(self.call.args, args, strict=True):
            if isinstance(arg, Pointer):
                values.append(arg.address)
            else:
                values.append(_box_half(arg, expr.dtype) if expr.dtype.is_half else arg)
        function = self._function
        self._in_flight.value += 1
        try:
            result = function(*values)
        finally:
            self._in_flight.value -= 1
        return _from_bytes(struct.pack("d", result), self.call.dtype) if self.call.dtype.is_half else result

    def _run_python(self, kernel: PythonKernel, args: Sequence[Argument]) -> float | None:
        values: list[object] = []
        for expr, arg in zip(self._origins, self._operands(args), strict=True):
            if isinstance(arg, Operand):
                values.append(arg.view())
            elif isinstance(arg, Pointer):
                values.append(expr.value if isinstance(expr, Str) else arg.address)
            else:
                values.append(bool(arg) if expr.dtype.is_bool else arg)
        try:
            result = kernel(*values)
        except (Exception, SystemExit) as error:
            import traceback

            traceback.clear_frames(error.__traceback__)  # they hold views that will not stay valid
            message = f"{self.call.name} raised {describe(error)}"
            raise TircError(message, self.call.span, notes=raised_at(error)) from error
        finally:
            values.clear()
        if self.call.dtype is VOID:
            return None
        value = fitting(0 if result is None else result, self.call.dtype)
        if value is None:
            shown = result if isinstance(result, float | np.number) else f"this {type(result).__name__}"
            message = f"{self.call.name} must return a value of {self.call.dtype}, and {shown} is not one"
            raise TircError(message, self.call.span)
        return value

    def _enter(self, address: int) -> int:
        try:
            frame = memory(address, address + self.slots * _SLOT).data
            args: list[Argument] = []
            at = _SLOT
            for expr in self.call.args:
                if expr.dtype is HANDLE:
                    args.append(Pointer(*_POINTER_SLOTS.unpack_from(frame, at)))
                    at += _POINTER_SLOTS.size
                else:
                    args.append(_from_bytes(bytes(frame[at : at + _SLOT]), expr.dtype))
                    at += _SLOT
            result = self.invoke(args)
            if result is not None:
                frame[:_SLOT] = _to_bytes(result, self.call.dtype).ljust(_SLOT, b"\0")
        except BaseException as failure:  # nothing can unwind through native code
            self.failure = failure
            return 1
        return 0
