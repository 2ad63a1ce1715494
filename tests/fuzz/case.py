"""One case of the fuzzer: a program, what to call it with, and how closely its results must agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Case:
    text: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    given: Mapping[str, object] = field(default_factory=dict)
    #: Of what is not given. `usual` is what `tirc run` draws. `awkward` has the extremes of each type, NaNs and
    #: signed zeros. `whole` has floats whose sums are exact in any order, and integers of their whole range.
    #: `wide` has awkward floats, and integers that are either of the two.
    values: Literal["usual", "awkward", "whole", "wide"] = "usual"
    strict_float: bool = False
    #: As a share of an array's largest element. At 0 the bits must agree.
    tolerance: float = 0
    #: By how many steps of its type a float may be off. A function may be by 4, and the interpreter rounds.
    ulps: int = 0
    #: Makes the extern kernels, afresh for each run, since they may keep state.
    libs: Callable[[], Mapping[str, Callable]] = dict
    #: The parameters of a graph function that are given when it is compiled.
    constants: tuple[str, ...] = ()
    schedule: str | None = None
    #: Too long for the interpreter, so -O0 on one thread stands in for it.
    is_large: bool = False
