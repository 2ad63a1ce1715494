"""Checking a schedule file's arguments against the annotations of a step's parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, Final, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from tirc.errors import Span, TircError, suggest
from tirc.ir import Const, Expr
from tirc.ir.build import int_value
from tirc.schedule.index_map import IndexMap
from tirc.schedule.script.values import Value, describe
from tirc.schedule.state import BlockRef, LoopRef, Schedule
from tirc.syntax.typed import literal

_WORDS: Final[dict[object, str]] = {
    LoopRef: "a loop",
    BlockRef: "a block",
    IndexMap: "a lambda",
    Expr: "a typed number",
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    NoneType: "None",
}


class Argument(NamedTuple):
    keyword: str | None
    value: Value
    span: Span


class _Mismatch(Exception):
    def __init__(self, value: Value) -> None:
        self.value = value


@cache
def _parameters(function: Callable[..., object]) -> dict[str, Parameter]:
    hints = get_type_hints(function)
    after_schedule = list(signature(function).parameters.values())[1:]
    return {it.name: it.replace(annotation=hints[it.name]) for it in after_schedule}


def _usage(function: Callable[..., object]) -> str:
    def word(it: Parameter) -> str:
        if it.kind is it.VAR_POSITIONAL:
            return f"*{it.name}"
        return it.name if it.default is it.empty else f"{it.name}={it.default!r}"

    return f"write sch.{function.__name__}({', '.join(map(word, _parameters(function).values()))})"


def call_step(function: Callable[..., Any], sch: Schedule, arguments: Sequence[Argument]) -> Value:
    """Applies a step to `arguments`, as Python would bind them."""
    name, parameters = function.__name__, _parameters(function)
    by_position = [it for it in parameters.values() if it.kind is not it.KEYWORD_ONLY]
    args: list[object] = []
    keywords: dict[str, object] = {}
    given: set[str] = set()
    for keyword, value, span in arguments:
        if keyword is not None:
            parameter = parameters.get(keyword)
            if parameter is None or parameter.kind is parameter.VAR_POSITIONAL:
                hint = (parameter is None and suggest(keyword, parameters)) or _usage(function)
                raise TircError(f"{name} has no argument `{keyword}`", span, hint=hint)
        elif by_position:
            is_rest = by_position[0].kind is Parameter.VAR_POSITIONAL
            parameter = by_position[0] if is_rest else by_position.pop(0)
        else:
            raise TircError(f"{name} is given too many arguments", span, hint=_usage(function))
        if parameter.name in given and parameter.kind is not parameter.VAR_POSITIONAL:
            raise TircError(f"{name} is given its argument `{parameter.name}` twice", span)
        given.add(parameter.name)
        try:
            converted = _convert(value, parameter.annotation, sch, span)
        except _Mismatch as mismatch:
            raise _wrong_type(function, parameter, value, mismatch.value, span) from None
        if keyword is None:
            args.append(converted)
        else:
            keywords[keyword] = converted
    for it in parameters.values():
        if it.name not in given and it.default is it.empty and it.kind is not it.VAR_POSITIONAL:
            raise TircError(f"{name} needs its argument `{it.name}`", hint=_usage(function))
    result = function(sch, *args, **keywords)
    return list(result) if isinstance(result, tuple) else result


def _wrong_type(
    function: Callable[..., object], parameter: Parameter, value: Value, wrong: Value, span: Span
) -> TircError:
    found = describe(value) if wrong is value else f"a list with {describe(wrong)}"
    hint = _usage(function)
    if isinstance(value, list) and parameter.annotation in (LoopRef, BlockRef, BlockRef | str):
        spreads = parameter.kind is parameter.VAR_POSITIONAL
        hint = "spread the list with `*`" if spreads else "unpack the list, as in `x, = ...`, or index it"
    message = f"`{parameter.name}` of {function.__name__} takes {_wanted(parameter.annotation)}, not {found}"
    return TircError(message, span, hint=hint)


def _wanted(annotation: object) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(_wanted, parts))
    if origin is Literal:
        return " or ".join(f'"{part}"' if isinstance(part, str) else str(part) for part in parts)
    if origin is tuple and Ellipsis not in parts:
        return f"({', '.join(map(_wanted, parts))})"
    return f"a list (each {_wanted(parts[0])})" if origin else _WORDS[annotation]


def _convert(value: Value, annotation: Any, sch: Schedule, span: Span) -> object:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if type(value) in parts or (Expr in parts and isinstance(value, Expr)):
            return value
        wrong = value
        for part in parts:
            try:
                return _convert(value, part, sch, span)
            except _Mismatch as mismatch:
                wrong = wrong if mismatch.value is value else mismatch.value
        raise _Mismatch(wrong)
    if origin is Literal:
        if isinstance(value, str | int) and value in parts:
            return value
    elif origin is tuple and Ellipsis not in parts:
        if isinstance(value, list) and len(value) == len(parts):
            return tuple(_convert(item, part, sch, span) for item, part in zip(value, parts, strict=True))
    elif origin is not None:
        if isinstance(value, list):
            return [_convert(item, parts[0], sch, span) for item in value]
    else:
        return _convert_one(value, annotation, sch, span)
    raise _Mismatch(value)


def _convert_one(value: Value, kind: type, sch: Schedule, span: Span) -> object:
    if isinstance(value, kind) and not (kind is int and isinstance(value, bool)):
        return value
    number = value
    if isinstance(value, Const):
        number = value.value if value.dtype.is_float else int_value(value)
    if kind is BlockRef and isinstance(value, str):
        sch.resume()
        return sch.named(value)
    if kind is Expr and isinstance(value, int | float):
        return literal(value, span)
    if (kind is int and type(number) is int) or (kind is float and isinstance(number, int | float)):
        return kind(number)
    if kind is bool and number in (0, 1):  # older traces print flags as numbers
        return bool(number)
    raise _Mismatch(value)
