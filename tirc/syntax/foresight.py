"""Finding nesting that is past a limit in a large file, without reading all that comes before it.

This looks at indentation and brackets alone, many times as fast as the parser. It counts no more than
the reader will, so it refuses only what the reader would. Whatever it misses, the reader finds.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from tirc.errors import Source, Span, TircError
from tirc.syntax.body import MAX_NESTING, too_many_statements
from tirc.syntax.loops import MAX_LOOPS, too_many_loops
from tirc.syntax.tree import MAX_DEPTH, TooDeep, parse_tree

#: Comments, strings, and a backslash that continues a line.
_INERT: Final = re.compile(
    r"#.*|\\\n"
    r'|"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"""|"(?:[^"\\\n]++|\\[\s\S])*+"'
    r"|'''(?:[^'\\]++|\\[\s\S]|'(?!''))*+'''|'(?:[^'\\\n]++|\\[\s\S])*+'"
)
_ROUND: Final = bytes.maketrans(b"[{]}", b"(())")
_HEADER: Final = re.compile(rb"(if|elif|else|while|with(?! *T\.If\b))\b|for\b([\w, ]*?) in\b")
#: Each level of a deep expression has one of these, but for those that `and`, `or`, `not` and `if` make.
_SIGNS: Final = b"+-*/%&|^~("


class _Level(NamedTuple):
    """A header's indentation, and how deep the statements under it are."""

    indent: int
    statements: int
    loops: int


def refuse_deep_nesting(source: Source) -> None:
    levels = [_Level(-1, 0, 0)]
    for start, indent, code in _statements(source.text):
        if len(code) > MAX_DEPTH and sum(map(code.count, _SIGNS)) >= MAX_DEPTH:
            _try_alone(Span(source, start, start + len(code)))
        sibling = None
        while levels[-1].indent >= indent:
            sibling = levels.pop()
        if header := _HEADER.match(code):
            keyword, counters = header.groups()
            outer = sibling if sibling and keyword in (b"elif", b"else") else levels[-1]
            loops = len((counters or b"").replace(b",", b" ").split())
            level = _Level(indent, outer.statements + (keyword != b"else"), outer.loops + loops)
            if level.loops > MAX_LOOPS or level.statements > MAX_NESTING:
                refusal = too_many_loops if level.loops > MAX_LOOPS else too_many_statements
                raise refusal(Span(source, start, start + len(code.partition(b"\n")[0].rstrip())))
            levels.append(level)


def _statements(text: str) -> Iterator[tuple[int, int, bytes]]:
    """The start, indentation and code of each logical line. Every character keeps its place."""
    blanked = _INERT.sub(lambda found: (" " if found[0][0] in "#\\" else "_") * len(found[0]), text)
    code = blanked.replace("\xa0", " ").encode("ascii", "replace").translate(_ROUND)
    start = end = brackets = 0
    for line in code.split(b"\n"):
        end += len(line) + 1
        brackets += line.count(b"(") - line.count(b")")
        if brackets <= 0 or end > len(code):
            if statement := code[start : end - 1].lstrip():
                first = end - 1 - len(statement)
                yield first, first - max(start, code.rfind(b"\f", start, first) + 1), statement
            start, brackets = end, 0


def _try_alone(statement: Span) -> None:
    try:
        parse_tree(statement.source, statement)
    except TooDeep:
        raise
    except TircError:
        return  # out of its place it may well be wrong, as a header without its body is
