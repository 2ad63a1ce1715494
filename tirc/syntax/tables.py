"""The grammar as plain tables. Lark makes them once, and the cache keeps them.

Importing Lark takes longer than parsing and lowering a kernel, so a run that finds the tables does
without it. A terminal that is fixed text, such as "for" or "+", goes by that text.
"""

from __future__ import annotations

import marshal
import os
import sys
from functools import cache
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from tirc import cache as disk

if TYPE_CHECKING:
    from lark import Lark
    from lark.grammar import Rule

#: The kind of a node whose children take its place in its parent.
SPLICE: Final = "_"
#: The kind of a node that is its only child, in brackets.
GROUP: Final = "()"
END: Final = "$END"

#: The symbol made, the kind of its node, how many symbols it takes, and which of those it keeps.
Reduction: TypeAlias = tuple[str, str, int, tuple[int, ...]]
#: A state to go to, a symbol that the last one also counts as, or a reduction.
Action: TypeAlias = int | str | Reduction


class Tables(NamedTuple):
    #: Skips blanks and matches one token, in a group named for its terminal, FIXED, END or STRAY.
    pattern: str
    fixed: frozenset[str]
    states: list[dict[str, Action]]
    start: int
    accept: int


def grammar_text() -> str:
    """The grammar: beside this file in a wheel, and at the root of a checkout."""
    here = os.path.dirname(__file__)
    path = os.path.join(here, "tir.lark")
    if not os.path.exists(path):
        path = os.path.join(here, os.pardir, os.pardir, "grammar", "tir.lark")
    with open(path, encoding="utf-8") as file:
        return file.read()


@cache
def tables() -> Tables:
    grammar = grammar_text()
    key = f"{sys.version}\n{grammar}".encode() + _own_code()
    data = disk.load("grammar", key)
    if data is None:
        data = marshal.dumps(tuple(_compile(grammar)))
        disk.store("grammar", key, data)
    return Tables(*marshal.loads(data))


def _own_code() -> bytes:
    """This file decides the layout of the tables, so a change to it must miss the cache."""
    with open(__file__, "rb") as file:
        return file.read()


def _compile(grammar: str) -> Tables:
    from lark import Lark

    lark = Lark(grammar, parser="lalr", lexer="basic", maybe_placeholders=False)
    fixed = {each.name: each.pattern.value for each in lark.terminals if each.pattern.type == "str"}
    reductions = {rule: _reduction(rule) for rule in lark.rules}
    automaton = lark.parse_interactive("").parser_state.parse_conf
    states: list[dict[str, Action]] = [
        {
            sys.intern(str(fixed.get(symbol, symbol))): to if isinstance(to, int) else reductions[to]
            for symbol, (_, to) in automaton.states[state].items()
        }
        for state in range(len(automaton.states))
    ]
    texts = frozenset(map(str, fixed.values()))
    return Tables(_pattern(lark, texts), texts, states, automaton.start_state, automaton.end_state)


def _reduction(rule: Rule) -> str | Reduction:
    """What Lark's own tree builder would do with `rule`."""
    symbol = sys.intern(str(rule.origin.name))
    kept = tuple(
        place
        for place, part in enumerate(rule.expansion)
        if rule.options.keep_all_tokens or not getattr(part, "filter_out", False)
    )
    if symbol.startswith("_"):
        kind = SPLICE
    elif rule.options.expand1 and not rule.alias:
        kind = GROUP
    else:
        kind = str(rule.alias or symbol)
    if kind in (SPLICE, GROUP) and len(rule.expansion) == len(kept) == 1:
        return symbol
    return symbol, kind, len(rule.expansion), kept


def _pattern(lark: Lark, fixed: frozenset[str]) -> str:
    """Keywords are matched as names, and told from them afterwards."""
    from re import escape

    patterns = [each for each in lark.terminals if each.pattern.type == "re"]
    patterns.sort(key=lambda each: -each.priority)
    blanks = "|".join(each.pattern.to_regexp() for each in patterns if each.name in lark.ignore_tokens)
    groups = {each.name: each.pattern.to_regexp() for each in patterns if each.name not in lark.ignore_tokens}
    signs = sorted((text for text in fixed if not text.isidentifier()), key=lambda text: (-len(text), text))
    groups |= {"FIXED": "|".join(map(escape, signs)), "END": r"\Z", "STRAY": "."}
    return f"(?:{blanks})*+(?:{'|'.join(f'(?P<{name}>{text})' for name, text in groups.items())})"
