"""Compiling a lowered module into this process, as a function that Python can call."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any, Final

import llvmlite.binding as llvm
import numpy as np

from tirc.backend.arguments import bind_arguments
from tirc.backend.llvm import machine, pool, stub, workspace
from tirc.backend.llvm.program import Program, generate
from tirc.backend.llvm.unit import Options
from tirc.backend.numbers import address_of, numpy_dtype
from tirc.backend.shim import Site
from tirc.errors import TircError
from tirc.ir import VOID, Buffer, Module

_FASTCALL: Final = 0x80
_LOCK: Final = threading.Lock()
_numbers: Final = count()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _linker() -> Any:
    """It is never closed, since a kernel may be called, or collected, while Python shuts down."""
    linker = llvm.create_lljit_compiler()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def _link(program: Program) -> Any:
    module, options = program.unit.module, program.unit.options
    code = machine.object_code(str(module), options.target, options.opt)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in (stub.CALL, stub.RUN, stub.FALLBACK, stub.FINISH, workspace.RELEASE):
        builder.export_symbol(name)
    if pool.PARALLEL_FOR in module:
        builder.import_symbol(pool.PARALLEL_FOR, pool.load())
    with _LOCK:
        return builder.link(_linker(), f"kernel{next(_numbers)}")


class _Kernel:
    """The loaded code, with all that it points to, and the stub's two helpers in Python."""

    def __init__(self, module: Module, entry: str | None, program: Program) -> None:
        self._module, self._func = module, module.entry(entry)
        self._sizes = self._func.sizes
        self._failures, self._sites = program.unit.failures, program.unit.sites
        self.library = _link(program)
        self._run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(self.library[stub.RUN])
        self._release = ctypes.CFUNCTYPE(None)(self.library[workspace.RELEASE])

    def __del__(self) -> None:
        if hasattr(self, "_release"):
            self._release()

    def call(self, *args: object) -> object:
        func = self._func
        values = bind_arguments(self._module, func, args)
        result_slots = -(-func.returns.bytes // 8)
        frame = np.zeros(max(1 + len(args) + len(self._sizes), result_slots), np.uint64)
        for slot, name in enumerate((*func.params, *self._sizes), 1):
            if isinstance(name, Buffer):
                frame[slot] = address_of(np.asarray(args[slot - 1]))
            else:
                frame[slot:].view(numpy_dtype(name.dtype))[0] = values[name]
        return self._outcome(self._run(address_of(frame)), frame.tobytes())

    def finish(self, status: int, bits: int) -> object:
        return self._outcome(status, np.uint64(bits).tobytes())

    def _outcome(self, status: int, result: bytes) -> object:
        if status:
            failure = self._failures[status - 1]
            if isinstance(failure, Site):
                raise failure.failure
            raise TircError(failure.message, failure.span, notes=failure.notes, hint=failure.hint)
        dtype = self._func.returns
        if dtype is VOID:
            return None
        lanes = np.frombuffer(result, numpy_dtype(dtype), dtype.lanes)
        return lanes.item() if dtype.lanes == 1 else lanes.tolist()


def load(module: Module, entry: str | None, options: Options) -> Callable[..., object]:
    options.target.require_runnable()
    program = generate(module, entry, options)
    stub.define_stub(program)
    kernel = _Kernel(module, entry, program)
    helpers = {stub.FALLBACK: kernel.call, stub.FINISH: kernel.finish}
    for name, helper in helpers.items():
        ctypes.c_void_p.from_address(kernel.library[name]).value = id(helper)
    method = _MethodDef(
        program.func.name.encode(errors="replace"), kernel.library[stub.CALL], _FASTCALL, None
    )
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., object] = new_function(ctypes.addressof(method), (method, helpers), None)
    return function
