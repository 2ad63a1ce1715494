"""Arrays by name: reading and saving them as NumPy does, and comparing them. Nothing is ever unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tirc.backend.numbers import Array, numpy_dtype
from tirc.driver.files import explaining, replacing
from tirc.driver.options import Constants
from tirc.errors import Diagnostic, Span, TircError, note, suggest
from tirc.ir.dtype import dtype

#: The default rtol and atol for each float type: a few of its roundings, and room for a reordered sum.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def load_array(path: str) -> Array:
    with _opened(path, ".npy", "numpy.save(path, array)") as file:
        return _read(file)


def load_arrays(path: str, content: bytes | None = None) -> dict[str, Array]:
    """`content` is that of the file, if it has been read."""
    writer = "numpy.savez(path, NAME=array)"
    with _opened(path, ".npz", writer, content) as file, zipfile.ZipFile(file) as archive:
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = _read(member)
        return arrays


def load_constants(constants: Constants | None, inputs: Mapping[str, Array | float]) -> dict[str, Array]:
    """The arrays of --constants. `inputs` may repeat them, but not contradict them."""
    if constants is None or constants.path is None:
        return {}
    arrays = load_arrays(constants.path, constants.piped)
    for name in arrays.keys() & inputs.keys():
        if np.asarray(inputs[name], arrays[name].dtype).tobytes() != arrays[name].tobytes():
            message = f"{name} has one value in {constants.path}, and another among the inputs"
            raise TircError(message, hint="give it in one place only")
    return arrays


@contextmanager
def _opened(path: str, kind: str, writer: str, content: bytes | None = None) -> Iterator[IO[bytes]]:
    if content is None:
        with explaining("read", path), open(path, "rb") as file:
            content = file.read()  # so that a pipe will do
    try:
        yield BytesIO(content)
    except Exception as error:  # zipfile, its decompressors and NumPy each have their own
        reason = (
            "it holds pickled objects" if "allow_pickle" in str(error) else f"it is not a valid {kind} file"
        )
        reason = "it does not fit in memory" if isinstance(error, MemoryError) else reason
        raise TircError(
            f"cannot read {path}: {reason}", hint=f"write arrays of numbers with {writer}"
        ) from None


def _read(file: IO[bytes]) -> Array:
    array = npy.read_array(file, allow_pickle=False)
    if array.dtype == np.dtype("V2"):  # how NumPy saves bfloat16, which it has no name for
        array = array.view(numpy_dtype(dtype("bfloat16")))
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def save_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Writes a .npz file at exactly `path`. `numpy.savez` would add a suffix, and reserves some names."""
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
    with replacing(path) as file:
        file.write(content.getbuffer())


def type_of(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def differences(
    results: Mapping[str, Array],
    expected: Mapping[str, Array],
    spans: Mapping[str, Span | None],
    rtol: float | None,
    atol: float | None,
) -> list[Diagnostic]:
    """An error for each expected array that its result does not match. `spans` locates the results."""
    errors = []
    for name, want in expected.items():
        if name not in results:
            hint = suggest(name, results) or f"the results are {', '.join(results) or 'none'}"
            errors.append(Diagnostic("error", f"{name} is expected, but is not a result", hint=hint))
        elif problem := _difference(name, results[name], want, rtol, atol):
            errors.append(problem._replace(span=spans.get(name)))
    return errors


def _difference(
    name: str, got: Array, want: Array, rtol: float | None, atol: float | None
) -> Diagnostic | None:
    if type_of(got) != type_of(want):
        return Diagnostic("error", f"{name} is {type_of(got)}, but {type_of(want)} is expected")
    wrong, detail = got != want, ""
    if (default := TOLERANCES.get(got.dtype.name)) is not None:
        rtol, atol = default if rtol is None else rtol, default if atol is None else atol
        with np.errstate(all="ignore"):
            wide, reference = got.astype(np.float64), want.astype(np.float64)
            wrong = ~np.isclose(wide, reference, rtol, atol, equal_nan=True)
            largest = np.max(np.abs(wide - reference), where=wrong, initial=0)
        detail = f", by up to {largest:.3g}" if np.isfinite(largest) else ""
        detail += f", with --rtol {rtol:g} --atol {atol:g}"
    if not wrong.any():
        return None
    first = np.unravel_index(np.argmax(wrong), got.shape)
    element = f"{name}{[int(index) for index in first] or ''}"
    count = note(f"elements that differ: {np.count_nonzero(wrong)} of {got.size}{detail}")
    return Diagnostic(
        "error", f"{element} is {got[first]!s}, but {want[first]!s} is expected", notes=(count,)
    )
