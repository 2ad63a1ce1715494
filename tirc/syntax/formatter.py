"""`tirc fmt`: the canonical text, with the source's comments, docstrings and imports put back.

Each statement of the source is paired with the line that it became. A comment stays at the end of
that line, or above it. If the statement left no line, its comments go above the next one that did.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final

from tirc.ir.print_stmt import Line
from tirc.ir.printer import ROOT_COMMENT, join_lines, module_lines
from tirc.syntax.lexer import Comment, Node
from tirc.syntax.literals import Literals
from tirc.syntax.modules import read_module
from tirc.syntax.tree import Tree

#: How a printed line begins. It pairs the lines that have no span, such as `else:` and `T.reads(...)`.
_OPENING: Final = re.compile(r"@|else|class|[^ (]+(?= =|\()")
_BLANK: Final = Line(0, "")


@dataclass
class _Unit:
    """One statement of the source, or one header such as a decorator or an `else`."""

    start: int
    opening: str
    is_nested: bool
    #: The text of an import or a docstring, which is kept as it is.
    verbatim: str = ""
    #: The printed line that it became.
    line: int | None = None
    above: list[Comment] = field(default_factory=list)
    beside: Comment | None = None


def format_tree(tree: Tree) -> str:
    lines = module_lines(read_module(tree))
    units = _units(tree)
    _pair(units, lines)
    _attach(tree, units, lines)
    return join_lines(_Weaver(tree.source.text, lines).weave(units)) + "\n"


def _units(tree: Tree) -> list[_Unit]:
    """In the order of the text. The last one stands for the end of the file."""
    reader, units = Literals(tree.source, {}), []
    stack = [(node, False) for node in tree.statements]
    while stack:
        node, is_nested = stack.pop()
        unit = _Unit(node.start, "", is_nested)
        match node:
            case Node("function_def" | "class_def"):
                unit.start = next(arg.start for arg in node.args if arg.kind == "NAME")
                unit.opening = node.kind.removesuffix("_def")
            case Node("imports" | "imports_from"):
                words = re.sub(r"#.*|\\\n", "", reader.span(node).text).split()
                unit.verbatim = " ".join(words).replace("( ", "(").replace(", )", ")").replace(" )", ")")
            case Node("expression", [Node("string", parts)]):
                unit.verbatim = " ".join([part.text for part in parts])
            case Node("expression", [call]):
                unit.opening = reader.called(call)
            case Node("assign", [name, *_]):
                unit.opening = name.text
            case _:
                unit.opening = {"decorator": "@", "otherwise": "else", "jump": "T.evaluate"}.get(
                    node.kind, ""
                )
        units.append(unit)
        for arg in node.args:
            if arg.kind == "suite":
                stack += [(inner, True) for inner in arg.args]
            elif arg.kind in ("decorator", "else_if", "otherwise"):
                stack.append((arg, is_nested))
    return [*sorted(units, key=lambda unit: unit.start), _Unit(len(tree.source.text), "", False)]


def _pair(units: Sequence[_Unit], lines: Sequence[Line]) -> None:
    """By span where a line has one, and in between by how lines begin."""
    starts = [unit.start for unit in units]
    anchors = [(-1, -1)]
    for number, line in enumerate(lines):
        if line.span is not None and units[place := bisect_right(starts, line.span.start) - 1].line is None:
            units[place].line = number
            anchors.append((number, place))
    units[-1].line = len(lines)
    for (line_before, unit_before), (line_after, unit_after) in pairwise(
        [*anchors, (len(lines), len(units))]
    ):
        if line_after > line_before + 1:
            waiting: defaultdict[str, deque[_Unit]] = defaultdict(deque)
            for unit in units[unit_before + 1 : unit_after]:
                if unit.line is None:
                    waiting[unit.opening].append(unit)
            for number in range(line_before + 1, line_after):
                if (opening := _OPENING.match(lines[number].text)) and waiting[opening[0]]:
                    waiting[opening[0]].popleft().line = number


def _attach(tree: Tree, units: Sequence[_Unit], lines: Sequence[Line]) -> None:
    """Gives each comment to a unit, but for the one about the root block, which the printer writes again."""
    text, starts = tree.source.text, [unit.start for unit in units]
    functions = [unit for unit in units if unit.opening == "function" and unit.line is not None]
    first_lines, first_starts = [unit.line or 0 for unit in functions], [unit.start for unit in functions]
    roots = {
        bisect_right(first_lines, number) for number, line in enumerate(lines) if line.text == ROOT_COMMENT
    }
    for comment in tree.comments:
        place, is_alone = bisect_right(starts, comment.start), not _indentation(text, comment.start).strip()
        if comment.text == ROOT_COMMENT and (function := bisect_right(first_starts, comment.start)) in roots:
            roots.remove(function)
        elif is_alone or not place:
            units[place - comment.bracketed].above.append(comment)
        else:
            unit = units[place - 1]
            unit.above += [unit.beside] if unit.beside else []
            unit.beside = comment


def _indentation(text: str, position: int) -> str:
    """All that precedes `position` on its line."""
    return text[text.rfind("\n", 0, position) + 1 : position]


class _Weaver:
    def __init__(self, text: str, lines: list[Line]) -> None:
        self.text = text
        self.lines = [*lines, _BLANK]
        #: What goes at the top of the file, and above each line.
        self.head: list[Line] = []
        self.inserts: defaultdict[int, list[Line]] = defaultdict(list)
        #: The source column and printed depth of the statements around the current one.
        self.levels: list[tuple[int, int]] = []
        self.waiting: list[Comment] = []

    def weave(self, units: Sequence[_Unit]) -> list[Line]:
        previous: int | None = None
        for unit in units:
            self.waiting += unit.above
            beside = f"  {unit.beside.text}" if unit.beside else ""
            if previous is None:
                self._top([(comment.text, comment.start) for comment in self._take()])
            if unit.verbatim and (previous is None or not unit.is_nested):
                self._top([(unit.verbatim + beside, unit.start)])
            elif unit.verbatim and previous is not None:
                self._below(previous, [*[comment.text for comment in self._take()], unit.verbatim + beside])
            elif unit.line is None:
                self.waiting += [unit.beside] if unit.beside else []
            else:
                self._above(unit.line, self._column(unit.start))
                self.lines[unit.line] = self.lines[unit.line]._replace(
                    text=self.lines[unit.line].text + beside
                )
                previous = unit.line
        woven = [line for number, own in enumerate(self.lines) for line in (*self.inserts[number], own)]
        return [*self.head, *woven[:-1]]

    def _take(self) -> list[Comment]:
        taken, self.waiting = self.waiting, []
        return taken

    def _column(self, position: int) -> int:
        before = _indentation(self.text, position).expandtabs()
        return len(before) - len(before.lstrip())

    def _top(self, items: list[tuple[str, int]]) -> None:
        """Here a blank line that follows an item is kept."""
        for text, start in items:
            self.head.append(Line(0, text))
            own_lines = text.count("\n") + 1
            if re.compile(rf"(?:.*\n){{{own_lines}}}[ \t]*\n").match(self.text, start):
                self.head.append(_BLANK)

    def _below(self, number: int, texts: list[str]) -> None:
        depth = max(self.lines[number].depth, self.lines[number + 1].depth)
        self.inserts[number + 1] += [Line(depth, text) for text in texts]

    def _above(self, number: int, column: int) -> None:
        """A comment that is indented further than the next statement ends the body before that."""
        depth = self.lines[number].depth
        place = number - (number > 0 and self.lines[number - 1] == _BLANK)
        for comment in self._take():
            own = self._column(comment.start)
            inner = next((level for start, level in reversed(self.levels) if column < start <= own), depth)
            inner = max(min(inner, self.lines[place - 1 - (self.lines[place - 1] == _BLANK)].depth), depth)
            place = place if inner > depth else number
            self.inserts[place].append(Line(inner, comment.text))
        while self.levels and self.levels[-1][0] >= column:
            self.levels.pop()
        self.levels.append((column, depth))
