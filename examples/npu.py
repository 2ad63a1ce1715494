"""Stands in for the accelerator that offload.tir calls. Each pointer arrives as a NumPy view."""

import numpy as np


def npu_prefix_sum(source, target, count):
    target[:count] = np.cumsum(source[:count], dtype=np.int32)
    return 0
