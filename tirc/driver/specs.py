"""Pipelines as text: `simplify,unroll{limit=8},lower`.

A spec lists passes and named pipelines, with commas between them. A pass's options go in braces:
`key=value`, a bare `key` for true, and the same key again for each item of a list. A value that holds
a space, a comma or a brace goes in quotes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, cast, get_args, get_origin, get_type_hints

from tirc.driver.options import OptionError
from tirc.errors import Source, Span, suggest
from tirc.passes.base import Pass

_BARE = r"""[^\s,{}="']+"""
_TOKEN = rf"""{_BARE}|"[^"]*"|'[^']*'|\S"""
_TRUTH = {"true": True, "false": False, "1": True, "0": False}

Scalar = bool | int | float | str
Value = Scalar | tuple[Scalar, ...] | None


class Option(NamedTuple):
    """A field of a pass, as the command line sees it."""

    field: str
    kind: type[bool] | type[int] | type[float] | type[str]
    choices: tuple[str, ...]
    repeats: bool
    required: bool
    default: Value

    @property
    def key(self) -> str:
        return self.field.replace("_", "-")

    @property
    def expects(self) -> str:
        names = {bool: "true|false", int: "INTEGER", float: "NUMBER", str: "TEXT"}
        return "|".join(self.choices) or names[self.kind]

    def convert(self, text: str) -> Scalar | None:
        """The value that `text` spells, if it spells one."""
        if self.kind is bool:
            return _TRUTH.get(text.lower())
        if self.kind is int:
            return int(text) if re.fullmatch(r"[+-]?[0-9]{1,19}", text) else None
        if self.kind is float:
            return (
                float(text) if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text) else None
            )
        return text if not self.choices or text in self.choices else None

    def spell(self, value: Value) -> list[str]:
        """The `key=value` items that give this option `value`."""
        values = value if isinstance(value, tuple) else () if value is None else (value,)
        return [f"{self.key}={_literal(item)}" for item in values]


def options_of(cls: type[Pass]) -> list[Option]:
    if not hasattr(cls, "__dataclass_fields__"):
        return []
    hints = get_type_hints(cls)
    options = []
    for field in fields(cast(Any, cls)):
        hint, repeats = hints[field.name], False
        while get_origin(hint) in (tuple, Union, UnionType):
            repeats |= get_origin(hint) is tuple
            hint = next(argument for argument in get_args(hint) if argument is not NoneType)
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        required = field.default is MISSING
        default = None if field.default is MISSING else field.default
        options.append(Option(field.name, str if choices else hint, choices, repeats, required, default))
    return options


def spec_of(each: Pass) -> str:
    """The spec that makes `each` again."""
    values = [(option, getattr(each, option.field)) for option in options_of(type(each))]
    items = [item for option, value in values if value != option.default for item in option.spell(value)]
    return f"{each.name}{{{','.join(items)}}}" if items else each.name


def _literal(value: Scalar) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(_BARE, value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'


class _Reader:
    def __init__(self, source: Source) -> None:
        end = len(source.text)
        tokens = [Span(source, *match.span()) for match in re.finditer(_TOKEN, source.text)]
        self._rest = [Span(source, end, end), *reversed(tokens)]

    def accept(self, text: str) -> bool:
        found = self._rest[-1].text == text
        if found:
            self._rest.pop()
        return found

    def expect(self, text: str, what: str) -> None:
        if not self.accept(text):
            raise OptionError(f"expected {what}", self._rest[-1])

    def word(self, what: str) -> Span:
        """Takes a name or a value, and gives it without its quotes."""
        token = self._rest.pop()
        if re.fullmatch(_BARE, token.text):
            return token
        if len(token.text) < 2:
            raise OptionError(f"expected {what}", token)
        return Span(token.source, token.start + 1, token.end - 1)

    def settings(self) -> list[tuple[Span, Span | None]]:
        """Takes the keys and values in braces, if there are any."""
        if not self.accept("{") or self.accept("}"):
            return []
        settings = []
        while True:
            key = self.word("the name of an option")
            settings.append((key, self.word("a value") if self.accept("=") else None))
            if not self.accept(","):
                self.expect("}", "a comma or a closing brace")
                return settings


def parse_spec(
    source: Source, passes: Mapping[str, type[Pass]], pipelines: Mapping[str, Callable[[], list[Pass]]]
) -> list[Pass]:
    reader = _Reader(source)
    result: list[Pass] = []
    while True:
        name = reader.word("the name of a pass")
        if name.text in passes:
            result.append(_configure(passes[name.text], name, reader.settings()))
        elif name.text not in pipelines:
            hint = suggest(name.text, [*passes, *pipelines]) or "`tirc passes` lists them"
            raise OptionError(f"no pass is called {name.text}", name, hint=hint)
        elif reader.settings():
            hint = f"give them to its passes, which `tirc passes {name.text}` lists"
            raise OptionError(f"the pipeline {name.text} takes no options", name, hint=hint)
        else:
            result += pipelines[name.text]()
        if not reader.accept(","):
            reader.expect("", "a comma between passes")
            return result


def _configure(cls: type[Pass], name: Span, settings: Sequence[tuple[Span, Span | None]]) -> Pass:
    options = {option.key: option for option in options_of(cls)}
    given: dict[Option, tuple[Scalar, ...]] = {}
    for key, text in settings:
        option = options.get(key.text.replace("_", "-"))
        if option is None:
            hint = suggest(key.text, options) or f"it takes {', '.join(options) or 'none'}"
            raise OptionError(f"{cls.name} has no option {key.text}", key, hint=hint)
        if option in given and not option.repeats:
            raise OptionError(f"{option.key} is given twice", key, hint="keep one of them")
        bare = True if option.kind is bool else None
        value = bare if text is None else option.convert(text.text)
        if value is None:
            problem = "needs a value" if text is None else f"cannot be {text.text or 'empty'}"
            hint = f"write {option.key}={option.expects}"
            raise OptionError(f"{option.key} {problem}", text or key, hint=hint)
        given[option] = (*given.get(option, ()), value)
    for option in options.values():
        if option.required and option not in given:
            hint = f"write {cls.name}{{{option.key}={option.expects}}}"
            raise OptionError(f"{cls.name} needs the option {option.key}", name, hint=hint)
    return cls(**{option.field: values if option.repeats else values[0] for option, values in given.items()})


def up_to(passes: Sequence[Pass], stop: str) -> list[Pass]:
    """The passes through the first one called `stop`, or through the second for `NAME:2`."""
    name, _, count = stop.partition(":")
    ends: dict[str, int] = {}
    for index, each in enumerate(passes):
        if each.name == name:
            ends[str(len(ends) + 1)] = index + 1
    if not ends:
        names = dict.fromkeys(each.name for each in passes)
        hint = suggest(name, names) or f"it runs {', '.join(names)}"
        raise OptionError(f"this pipeline has no pass called {name}", hint=hint)
    if (count or "1") not in ends:
        choices = ", ".join(f"{name}:{number}" for number in ends)
        raise OptionError(f"this pipeline has no {stop}", hint=f"choose from {choices}")
    return list(passes[: ends[count or "1"]])
