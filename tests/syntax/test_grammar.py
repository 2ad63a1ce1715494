"""The tree that tirc builds from Lark's tables is the one that Lark itself builds from the grammar."""

import pytest
from lark import Lark, Token
from lark.indenter import PythonIndenter

from tests.syntax.samples import COMMENTED, program
from tests.syntax.test_spellings import SOURCES, VALUES
from tirc.syntax import as_source
from tirc.syntax.tables import grammar_text
from tirc.syntax.tree import parse_tree

SCHEDULE = """\
def apply_trace(sch: tir.Schedule) -> None:
    b = sch.get_block(name="C", func_name="main")
    first, *others, = sch.get_loops(b)[::-1]
    sch.reorder(*others[1:], first)
    sch.transform_layout(b, ("write", 0), index_map=lambda i, j, *k: (i // 4, j, *k,), pad_value=None)
"""
TEXTS = [COMMENTED, SCHEDULE, program("\n".join(f"v = {written}" for written, _ in VALUES)), *SOURCES]


@pytest.fixture(scope="module")
def lark():
    return Lark(
        grammar_text(), parser="lalr", lexer="basic", postlex=PythonIndenter(), maybe_placeholders=False
    )


def theirs(node):
    return str(node) if isinstance(node, Token) else (node.data, [theirs(child) for child in node.children])


def ours(node):
    return node.text or (node.kind, [ours(arg) for arg in node.args])


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_the_trees_agree(lark, text):
    assert [ours(node) for node in parse_tree(as_source(text)).statements] == theirs(lark.parse(text))[1]
