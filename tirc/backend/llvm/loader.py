"""Linking compiled code into this process, as a function that Python can call.

The code names what it needs of the process, and holds an address only where it calls an extern kernel.
So an `Image` without such calls can be kept, and linked into another process. Nothing here loads the
code generator.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from tirc.backend.arguments import bind_arguments
from tirc.backend.numbers import address_of, numpy_dtype
from tirc.errors import Diagnostic, TircError
from tirc.ir import VOID, Buffer, Module, PrimFunc
from tirc.ir.dtype import dtype as named_dtype

if TYPE_CHECKING:
    from tirc.backend.shim import Site

#: `int32 (frame)`: runs the kernel, and gives its status.
RUN: Final = "tirc.run"
#: `PyObject *(self, args, count)`, by the convention METH_FASTCALL.
CALL: Final = "tirc.call"
#: Globals for the loader to set: Python's `fallback(*args)`, and `finish(status, bits of the result)`.
FALLBACK: Final = "tirc.fallback"
FINISH: Final = "tirc.finish"
#: The prefixes of symbols that stand for a function of Python's C interface, one of `OBJECTS`, and the
#: NumPy type for one of tirc's.
FUNCTION: Final = "tirc.python."
OBJECT: Final = "tirc.object."
DTYPE: Final = "tirc.dtype."
#: The types of number that the stub reads itself.
INTEGERS: Final = {"int": int} | {
    f"numpy.{name}": np.dtype(name).type for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
FLOATS: Final = {"float": float, "numpy.float32": np.float32, "numpy.float64": np.float64}
OBJECTS: Final = {
    "ndarray": np.ndarray,
    "None": None,
    "True": True,
    "False": False,
    "numpy.True": np.True_,
    "numpy.False": np.False_,
    **INTEGERS,
    **FLOATS,
}

LLVM_VERSIONS: Final = (llvmlite.__version__, llvm.llvm_version_info)

_FASTCALL: Final = 0x80
_NO_FUNCTIONS: Final = Module(())
_LOCK: Final = threading.Lock()
_numbers: Final = count()


class Image(NamedTuple):
    """A kernel behind its stub, as object files."""

    objects: tuple[bytes, ...]
    #: The symbols that the process must provide, other than those of the C library.
    imports: tuple[str, ...]
    #: The symbol of the function that frees what the kernel keeps between calls.
    release: str
    #: The kernel without its body, and the buffers that it writes.
    func: PrimFunc
    written: tuple[Buffer, ...]
    #: What each status means, from 1 up.
    failures: tuple[Diagnostic | Site, ...]
    sites: tuple[Site, ...]

    @property
    def calls_externs(self) -> bool:
        return bool(self.sites)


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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    linker = llvm.create_lljit_compiler()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker


def _address(symbol: str) -> int:
    """Each of these objects lives as long as the process."""
    if symbol.startswith(FUNCTION):
        return ctypes.cast(ctypes.pythonapi[symbol.removeprefix(FUNCTION)], ctypes.c_void_p).value or 0
    if symbol.startswith(OBJECT):
        return id(OBJECTS[symbol.removeprefix(OBJECT)])
    if symbol.startswith(DTYPE):
        return id(numpy_dtype(named_dtype(symbol.removeprefix(DTYPE))))
    from tirc.backend.llvm import pool

    assert symbol == pool.PARALLEL_FOR
    return pool.load()


def _link(image: Image) -> Any:
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in image.objects:
        builder.add_object_img(code)
    for name in (CALL, RUN, FALLBACK, FINISH, image.release):
        builder.export_symbol(name)
    for name in image.imports:
        builder.import_symbol(name, _address(name))
    with _LOCK:
        return builder.link(_linker(), f"kernel{next(_numbers)}")


class _Kernel:
    """The loaded code, with all that it points to, and the stub's two helpers in Python."""

    def __init__(self, image: Image) -> None:
        self._image = image._replace(objects=())
        self._sizes = image.func.sizes
        self.library = _link(image)
        self._run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(self.library[RUN])
        self._release = ctypes.CFUNCTYPE(None)(self.library[image.release])

    def __del__(self) -> None:
        if hasattr(self, "_release"):
            self._release()

    def call(self, *args: object) -> object:
        func = self._image.func
        values = bind_arguments(_NO_FUNCTIONS, func, args, self._image.written)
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
            failure = self._image.failures[status - 1]
            if not isinstance(failure, Diagnostic):
                raise failure.failure
            raise TircError.of(failure)
        dtype = self._image.func.returns
        if dtype is VOID:
            return None
        lanes = np.frombuffer(result, numpy_dtype(dtype), dtype.lanes)
        return lanes.item() if dtype.lanes == 1 else lanes.tolist()


class CompiledKernel(NamedTuple):
    """What a loaded function keeps alive. Python shows this name in its repr and its errors."""

    method: object
    helpers: object


def load(image: Image) -> Callable[..., object]:
    """A function of arrays and scalars in parameter order. It writes in place, and gives the result."""
    kernel = _Kernel(image)
    helpers = {FALLBACK: kernel.call, FINISH: kernel.finish}
    for name, helper in helpers.items():
        ctypes.c_void_p.from_address(kernel.library[name]).value = id(helper)
    method = _MethodDef(image.func.name.encode(errors="replace"), kernel.library[CALL], _FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., object] = new_function(
        ctypes.addressof(method), CompiledKernel(method, helpers), None
    )
    return function
