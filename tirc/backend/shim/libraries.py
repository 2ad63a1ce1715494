"""Loading kernels from shared libraries, C files, Python files and dicts.

A library offers only what it defines itself: not what it links against or imports. So a program
can call nothing that the user did not pass, apart from C's pure math functions.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Final, TypeAlias

from tirc.errors import Diagnostic, Source, Span, TircError, note
from tirc.ir import FLOAT32, FLOAT64, INT32, Call

PythonKernel: TypeAlias = Callable[..., object]
Library: TypeAlias = "str | os.PathLike[str] | Mapping[str, PythonKernel]"
Libs: TypeAlias = "Library | Sequence[Library]"

#: The functions of <math.h> that take only floats, and how many. Each has a float32 twin, such as expf.
_MATH: Final = {
    **dict.fromkeys(("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "logb"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sqrt", "cbrt"), 1),
    **dict.fromkeys(
        ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "tgamma", "lgamma"), 1
    ),
    **dict.fromkeys(("fabs", "floor", "ceil", "trunc", "round", "rint", "nearbyint"), 1),
    **dict.fromkeys(("pow", "fmod", "remainder", "atan2", "hypot", "copysign", "nextafter"), 2),
    **dict.fromkeys(("fmin", "fmax", "fdim"), 2),
    "fma": 3,
}
#: Those that take a float and an int.
_SCALING: Final = ("ldexp", "scalbn")
_C_FLAGS: Final = ("-shared", "-fPIC", "-O2", "-ffp-contract=off")


class _SymbolInfo(ctypes.Structure):
    """`Dl_info` of <dlfcn.h>."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _symbol(library: ctypes.CDLL, name: str) -> int | None:
    if not (name.isascii() and name.isprintable()):
        return None
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value
    except AttributeError:
        return None


class NativeLibrary:
    names: Sequence[str] = ()  # the loader cannot list them

    def __init__(self, path: Path, name: str) -> None:
        self._path = os.path.realpath(path)
        try:
            self._library = ctypes.CDLL(self._path)
        except OSError as error:
            raise TircError(
                f"cannot load {name}: {str(error).removeprefix(f'{self._path}: ')}",
                hint="a library is a shared object, a .c file or a .py file",
            ) from None

    def find(self, name: str) -> int | None:
        address = _symbol(self._library, name)
        info = _SymbolInfo()
        if address is None or not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info)):
            return None
        return address if os.path.realpath(os.fsdecode(info.file)) == self._path else None


class PythonLibrary:
    def __init__(self, kernels: Mapping[str, PythonKernel]) -> None:
        for name, kernel in kernels.items():
            if not (isinstance(name, str) and callable(kernel)):
                raise TircError(f"libs= maps names to functions, but its entry {name!r} does not")
        self._kernels = dict(kernels)
        self.names = list(kernels)

    def find(self, name: str) -> PythonKernel | None:
        return self._kernels.get(name)


def load(libs: Libs) -> list[NativeLibrary | PythonLibrary]:
    """The C files are built together, so that they can call each other, and stand where the first did."""
    entries = list(libs) if isinstance(libs, Sequence) and not isinstance(libs, str) else [libs]
    sources = [entry if isinstance(entry, Mapping) else _existing(entry) for entry in entries]
    c_files = [source for source in sources if isinstance(source, Path) and source.suffix == ".c"]
    libraries: list[NativeLibrary | PythonLibrary] = []
    for source in sources:
        if not isinstance(source, Path):
            libraries.append(PythonLibrary(source))
        elif source.suffix == ".py":
            libraries.append(PythonLibrary(_run_python(source)))
        elif source.suffix != ".c":
            libraries.append(NativeLibrary(source, str(source)))
        elif source is c_files[0]:
            libraries.append(_build(c_files))
    return libraries


def _existing(entry: object) -> Path:
    if not isinstance(entry, str | os.PathLike):
        raise TircError(f"a library is a path or a dict of functions, not a {type(entry).__name__}")
    if not os.path.isfile(entry):
        raise TircError(f"cannot load {os.fspath(entry)}: there is no such file")
    return Path(entry)


def _build(files: Sequence[Path]) -> NativeLibrary:
    import tempfile

    from tirc.backend.toolchain import find_compiler, run_compiler

    name = ", ".join(map(str, files))
    if (compiler := find_compiler()) is None:
        raise TircError(
            f"cannot build {name}: there is no C compiler",
            hint="install cc, or pass a shared library or a .py file",
        )
    with tempfile.TemporaryDirectory(prefix="tirc-") as folder:
        output = Path(folder, "kernels.so")
        paths = dict.fromkeys(file.resolve() for file in files)
        command = [compiler, *_C_FLAGS, *map(str, paths), "-o", str(output), "-lm"]
        run_compiler(command, folder, f"cannot build {name}")
        return NativeLibrary(output, name)


def _run_python(path: Path) -> dict[str, PythonKernel]:
    import symtable
    from importlib.util import decode_source

    module = ModuleType(f"tirc_kernels_{abs(hash(path.resolve())):x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    try:
        text = decode_source(path.read_bytes())
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise TircError(f"cannot load {path}: {describe(error)}", notes=raised_at(error)) from error
    symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    assigned = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
    return {
        name: value
        for name, value in vars(module).items()
        if callable(value) and (name in assigned or getattr(value, "__module__", None) == module.__name__)
    }


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def raised_at(error: BaseException) -> list[Diagnostic]:
    """A note at the last line that `error` passed in the first file that tirc called."""
    import linecache
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[1:]
    frames = [frame for frame in frames if frame.filename == frames[0].filename]
    if not frames or not frames[-1].line or not frames[-1].lineno:
        return []
    lines = linecache.getlines(frames[-1].filename)
    text = "".join(lines)
    start = text.find(frames[-1].line, sum(map(len, lines[: frames[-1].lineno - 1])))
    span = Span(Source(frames[-1].filename, text), start, start + len(frames[-1].line))
    return [note("raised here", span)] if start >= 0 else []


def is_math(name: str) -> bool:
    return any(it in _MATH or it in _SCALING for it in (name, name.removesuffix("f")))


def math_function(call: Call) -> int | None:
    """The address of the C math function that `call` names, if it names one."""
    if not is_math(name := call.name):
        return None
    name, dtype = (name, FLOAT64) if name in _MATH or name in _SCALING else (name[:-1], FLOAT32)
    operands = [dtype, INT32] if name in _SCALING else [dtype] * _MATH[name]
    if call.dtype is not dtype or [arg.dtype for arg in call.args] != operands:
        raise TircError(
            f"C's {call.name} takes ({', '.join(map(str, operands))}) and returns {dtype}",
            call.span,
            hint=f"{name} is for float64, and {name}f for float32",
        )
    return _symbol(ctypes.CDLL(None), call.name)
