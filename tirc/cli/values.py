"""The types of options' values that click lacks. A value of the wrong form is wrong usage."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import click

_T = TypeVar("_T")


def _kind(name: str, example: str, convert: Callable[[str], _T]) -> click.ParamType[_T]:
    """A type whose values help calls `name`, and whose `convert` refuses one with ValueError."""

    class Kind(click.ParamType):  # type: ignore[type-arg]
        def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
            return name

        def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> _T:
            try:
                return convert(str(value))
            except ValueError:
                self.fail(f"{value} is not {example}", param, ctx)

    Kind.name = name
    return Kind()


def _split(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise ValueError(text)
    return name, value


def _input(text: str) -> tuple[str, str | float]:
    """A parameter's name, with a number or else the path of an array."""
    name, value = _split(text)
    if value.lower() in ("true", "false"):
        return name, value.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return name, number(value)
    return name, value


def _size(text: str) -> tuple[str, int]:
    name, value = _split(text)
    if not value.isdecimal():
        raise ValueError(text)
    return name, int(value)


def _capacity(text: str) -> tuple[str, int]:
    """A scope, global if none is named, with bytes that may be given in K, M or G, powers of 1,024."""
    scope, value = _split(text) if "=" in text else ("global", text)
    if not (found := re.fullmatch(r"([0-9][0-9_,]{0,24})(?:([KMG])(?:iB)?)?", value, re.IGNORECASE)):
        raise ValueError(text)
    return scope, int(re.sub("[_,]", "", found[1])) << 10 * " KMG".index((found[2] or " ").upper())


def _power_of_two(text: str) -> int:
    if int(text) < 1 or int(text).bit_count() > 1 or int(text) > 2**30:
        raise ValueError(text)
    return int(text)


def _non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def listed(values: Iterable[str]) -> tuple[str, ...]:
    """The names given to an option that may be repeated, and may list several with commas."""
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


INPUT = _kind("NAME=VALUE", "like A=a.npy or alpha=0.5", _input)
SIZE = _kind("NAME=N", "like n=8", _size)
CAPACITY = _kind("SCOPE=BYTES", "like shared=49152 or global.l1=64K", _capacity)
POWER_OF_TWO = _kind("BYTES", "a power of two, up to 2**30", _power_of_two)
NON_NEGATIVE = _kind("X", "a number of 0 or more", _non_negative)
