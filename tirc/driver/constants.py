"""The constants of a graph function, as far as compiling needs them: their names, types and shapes.

Those of a .npz file come from its headers, so a command that only prints needs neither NumPy nor the data.
"""

from __future__ import annotations

import ast
import zipfile
from collections.abc import Iterable
from io import BytesIO
from typing import IO, Final

from tirc.analysis.graph.folding import as_called
from tirc.driver.files import explaining
from tirc.driver.options import ArrayType, Constants
from tirc.errors import TircError, suggest
from tirc.ir import Expr, Module, PrimFunc
from tirc.ir.build import int_value
from tirc.ir.graph import Graph, Tensor, Value
from tirc.ir.graph_types import describe

_MAGIC: Final = b"\x93NUMPY"
_MAX_HEADER: Final = 10_000
_KINDS: Final = {"f": "float", "i": "int", "u": "uint"}
#: NumPy saves bfloat16, which it has no name for, as two raw bytes.
_SPECIAL: Final = {"b1": "bool", "V2": "bfloat16"}


def named(constants: Iterable[str]) -> Constants:
    """Constants from Python. Their arrays are checked when they are bound."""
    if isinstance(constants, str) or not isinstance(constants, Iterable):
        hint = "give the names of parameters, in a list or as the keys of a dict"
        raise TircError(f"constants cannot be a {type(constants).__name__}", hint=hint)
    return Constants(dict.fromkeys(constants))


def read_constants(path: str) -> Constants:
    with explaining("read", path), open(path, "rb") as file:
        piped = None if file.seekable() else file.read()
        try:
            with zipfile.ZipFile(file if piped is None else BytesIO(piped)) as archive:
                types = {it.removesuffix(".npy"): _header(archive.open(it)) for it in archive.namelist()}
        except Exception:  # zipfile, its decompressors and a header each have their own
            hint = "write arrays of numbers with numpy.savez(path, NAME=array)"
            raise TircError(f"cannot read {path}: it is not a valid .npz file", hint=hint) from None
    return Constants(types, path, piped)


def _header(member: IO[bytes]) -> ArrayType:
    with member:
        start = member.read(len(_MAGIC) + 2)
        length = int.from_bytes(member.read(2 if start[-2] == 1 else 4), "little")
        if not start.startswith(_MAGIC) or length > _MAX_HEADER:
            raise ValueError
        header = ast.literal_eval(member.read(length).decode())
    code = header["descr"].lstrip("<>|=")
    name = f"{_KINDS[code[0]]}{8 * int(code[1:])}" if code[0] in _KINDS else _SPECIAL.get(code, code)
    return ArrayType(name, tuple(map(int, header["shape"])))


def check_constants(module: Module, entry: PrimFunc | Graph, constants: Constants) -> None:
    """Refuses an array that is not for a parameter of `entry`, or cannot be its argument."""
    if isinstance(entry, PrimFunc):
        hint = "pass them in each call"
        raise TircError(f"{entry.name} is a kernel, so it takes no constants", entry.span, hint=hint)
    params = {param.name: param for param in as_called(module, entry).params}
    for name, actual in constants.types.items():
        if name not in params:
            hint = suggest(str(name), params) or f"its parameters are {', '.join(params) or 'none'}"
            raise TircError(f"{entry.name} has no parameter {name}", entry.span, hint=hint)
        if actual is not None and not _fits(params[name], actual):
            wanted, given = describe(params[name].type), f"{actual.dtype}{list(actual.shape)}"
            raise TircError(f"{name} is {wanted}, but {constants.path} has {given}", params[name].span)


def _fits(param: Value, actual: ArrayType) -> bool:
    if not isinstance(wanted := param.type, Tensor):
        return isinstance(wanted, Expr) and not actual.shape
    extents = [*map(int_value, wanted.shape), *([wanted.dtype.lanes] if wanted.dtype.lanes > 1 else [])]
    return (
        actual.dtype == wanted.dtype.scalar.name
        and len(extents) == len(actual.shape)
        and all(extent in (None, given) for extent, given in zip(extents, actual.shape, strict=True))
    )
