"""Text to IR. Nothing is ever executed, and wrong text raises `TircError`.

`tree` parses any file of the grammar into a generic tree. `modules` reads a program from that tree,
checking names and types as it goes, and `spellings` maps every older or shorter form to one name.
"""

from __future__ import annotations

from typing import Final

from tirc.errors import Source
from tirc.ir.stmt import Module
from tirc.syntax.modules import read_module
from tirc.syntax.source import as_source, decode_source, read_source
from tirc.syntax.tree import Tree, parse_tree

__all__ = ["as_source", "decode_source", "format_source", "parse", "read_source"]

#: A file of up to so many characters is read within about a second, wherever it passes a limit.
_LARGE: Final = 1 << 19


def parse(source: Source | str) -> Module:
    """The program in `source`, exactly as written: nothing is folded or simplified."""
    return read_module(_tree(source))


def format_source(source: Source | str) -> str:
    """The canonical text of the program in `source`, with its comments, docstrings and imports."""
    from tirc.syntax.formatter import format_tree

    return format_tree(_tree(source))


def _tree(text: Source | str) -> Tree:
    source = as_source(text)
    if len(source.text) > _LARGE:
        from tirc.syntax.foresight import refuse_deep_nesting

        refuse_deep_nesting(source)
    return parse_tree(source)
