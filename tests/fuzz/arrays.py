"""The arguments of a case, fenced so that a stray access is a crash, and the comparison of its results."""

import ctypes
import mmap

import ml_dtypes
import numpy as np

from tirc.backend.inputs import random_arguments
from tirc.backend.models import signature
from tirc.ir import PrimFunc

_PROTECT = ctypes.CDLL(None).mprotect
_PROTECT.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _is_float(array):
    return array.dtype.kind not in "iub"


def _awkward(rng, array):
    if not _is_float(array):
        info = np.iinfo(array.dtype)
        plain = rng.integers(-9, 10, array.shape).astype(array.dtype)
        edges = np.array([info.min, info.min + 1, info.max, info.max // 2 + 1, 0, info.bits], array.dtype)
        edges = np.concatenate([edges, _any_integers(rng, edges)])
    else:
        info = ml_dtypes.finfo(array.dtype)
        plain = rng.normal(0, 4, array.shape).astype(array.dtype)
        sizes = [0, 0, 1, 0.5, 2.5, 128, 2**31, np.inf, info.max, info.smallest_subnormal]
        edges = np.array([np.nan, *(sign * float(it) for it in sizes for sign in (1, -1))]).astype(
            array.dtype
        )
    is_edge = rng.random(array.shape) < rng.choice([0, 0.05, 0.5])
    return np.where(is_edge, rng.choice(edges, array.shape), plain)


def _any_integers(rng, array):
    info = np.iinfo(array.dtype)
    return rng.integers(info.min, info.max, array.shape, array.dtype, endpoint=True)


def _whole(rng, array):
    return rng.integers(-2, 3, array.shape) if _is_float(array) else _any_integers(rng, array)


def _wide(rng, array):
    return (_awkward if _is_float(array) or rng.random() < 0.4 else _any_integers)(rng, array)


def arguments(case, module, seed):
    """By name, in the order of the parameters."""
    entry, rng = module.main(), np.random.default_rng(seed)
    func = entry if isinstance(entry, PrimFunc) else signature(entry)
    values = random_arguments(module, func, case.given, case.sizes, seed)
    named = {param.name: value for param, value in zip(func.params, values, strict=True)}
    draw = {"awkward": _awkward, "whole": _whole, "wide": _wide}.get(case.values)
    for name, value in named.items():
        if draw and name not in case.given and isinstance(value, np.ndarray) and value.dtype != bool:
            with np.errstate(all="ignore"):
                value[...] = draw(rng, value)
    return named


def fenced(value, at_end):
    """A copy of an array, with its strides, that ends or starts at a page which nothing may touch."""
    if not isinstance(value, np.ndarray):
        return value
    low, high = np.lib.array_utils.byte_bounds(value)
    size, page = high - low if value.size else 0, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        _PROTECT(memory.ctypes.data + fence, page, 0)
    copy = np.ndarray(value.shape, value.dtype, memory, page + (room - size) * at_end, value.strides)
    copy[...] = value
    return copy


def difference(case, expected, actual):
    """The first element in which two runs differ, in words; or None. Both map names to values."""
    if expected.keys() != actual.keys():
        return f"the results are {', '.join(actual)}, not {', '.join(expected)}"
    for name in expected:
        want, got = np.asarray(expected[name]), np.asarray(actual[name])
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        differs = ~_floats_agree(case, want, got) if _is_float(want) else want != got
        if differs.any():
            at = tuple(map(int, np.argwhere(differs)[0]))
            return f"{name}{list(at)} is {got[at]}, not {want[at]} ({differs.sum()} of {want.size} differ)"
    return None


@np.errstate(all="ignore")
def _floats_agree(case, want, got):
    info = ml_dtypes.finfo(want.dtype)
    want, got = want.astype(np.float64), got.astype(np.float64)
    agree = want == got
    if case.ulps:
        step = np.maximum(np.ldexp(float(info.eps), np.frexp(want)[1] - 1), float(info.smallest_subnormal))
        agree |= abs(want - got) <= case.ulps * step * (want != 0)
    if case.tolerance:
        agree |= abs(want - got) <= case.tolerance * abs(want).max(initial=1, where=np.isfinite(want))
    elif case.strict_float or case.values != "whole":  # the order of a sum decides the sign of a zero
        agree &= np.signbit(want) == np.signbit(got)
    return agree | (np.isnan(want) & np.isnan(got))
