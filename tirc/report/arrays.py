"""A line for each array that a run produced."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from rich.text import Text

from tirc.backend.numbers import Array
from tirc.driver.arrays import type_of
from tirc.report.tables import show_table

_SHOWN = 8  # values of each array


def show_arrays(arrays: Mapping[str, Array]) -> Text:
    rows = [(name, type_of(array), *_extremes(array), _first(array)) for name, array in arrays.items()]
    return show_table(("result", "type", "min", "max", "values"), rows, "<<>><")


def _extremes(array: Array) -> tuple[str, str]:
    with np.errstate(all="ignore"):
        return (_number(array.min()), _number(array.max())) if array.size else ("", "")


def _first(array: Array) -> str:
    return " ".join(map(_number, array.flat[:_SHOWN])) + (" ..." if array.size > _SHOWN else "")


def _number(value: np.generic) -> str:
    return str(value) if value.dtype.kind in "biu" else f"{value.item():.5g}"
