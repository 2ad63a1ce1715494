"""A simulator of the NPU in npu.tir. Each pointer arrives as a flat array that starts at its tile."""

import numpy as np


def _tile(memory, stride):
    return np.lib.stride_tricks.as_strided(memory, (8, 8), (stride * memory.itemsize, memory.itemsize))


def npu_gemm(a, a_stride, b, b_stride, c, c_stride):
    _tile(c, c_stride)[...] += _tile(a, a_stride).astype(np.int32) @ _tile(b, b_stride).astype(np.int32)
    return 0
