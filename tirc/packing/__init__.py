"""Offsets for lifetimes: blocks that are alive together get ranges that do not meet."""

from tirc.packing.problem import Block, Packing, lower_bound
from tirc.packing.solve import pack

__all__ = ["Block", "Packing", "lower_bound", "pack"]
