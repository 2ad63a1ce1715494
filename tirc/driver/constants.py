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
from tirc.analysis.graph.sizes import leaf_types
from tirc.driver.files import explaining
from tirc.driver.options import ArrayType, Constants
from tirc.errors import TircError, suggest
from tirc.ir import Expr, Module, PrimFunc
from tirc.ir.build import int_value
from tirc.ir.graph import Graph, Tensor, Type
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


def constant_parameters(module: Module, entry: PrimFunc | Graph, constants: Constants) -> frozenset[str]:
    """The parameters that `constants` fix. An array that cannot be an argument of `entry` is refused.

    A file gives a tuple `t` as its items `t_0`, `t_1`, ...
    """
    if isinstance(entry, PrimFunc):
        hint = "pass them in each call"
        raise TircError(f"{entry.name} is a kernel, so it takes no constants", entry.span, hint=hint)
    parts = {
        param: leaf_types(param) if constants.path else {param.name: param.type}
        for param in as_called(module, entry).params
    }
    owners = {name: param for param, types in parts.items() for name in types}
    for name, actual in constants.types.items():
        if name not in owners:
            hint = suggest(str(name), owners) or f"its parameters are {', '.join(owners) or 'none'}"
            raise TircError(f"{entry.name} has no parameter {name}", entry.span, hint=hint)
        param = owners[name]
        if missing := [it for it in parts[param] if it not in constants.types]:
            message = f"{constants.path} has {name}, but not {missing[0]}"
            raise TircError(message, param.span, hint=f"give all of the tuple {param.name}, or none of it")
        if actual is not None and not _fits(wanted := parts[param][name], actual):
            given = f"{actual.dtype}{list(actual.shape)}"
            raise TircError(f"{name} is {describe(wanted)}, but {constants.path} has {given}", param.span)
    return frozenset(owners[name].name for name in constants.types)


def _fits(wanted: Type, actual: ArrayType) -> bool:
    if not isinstance(wanted, Tensor):
        return isinstance(wanted, Expr) and not actual.shape
    extents = [*map(int_value, wanted.shape), *([wanted.dtype.lanes] if wanted.dtype.lanes > 1 else [])]
    return (
        actual.dtype == wanted.dtype.scalar.name
        and len(extents) == len(actual.shape)
        and all(extent in (None, given) for extent, given in zip(extents, actual.shape, strict=True))
    )
