"""Stands in for the accelerator that the examples call. Each pointer arrives as a NumPy view."""

import numpy as np


def npu_prefix_sum(source, target, count):
    target[:count] = np.cumsum(source[:count], dtype=np.int32)
    return 0


def npu_filter_rows(above, middle, below, total):
    total[:] = above.astype(np.int32) + 2 * middle.astype(np.int32) + below
    return 0
