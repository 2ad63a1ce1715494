"""The formatter keeps every comment, docstring and import, and changes nothing the second time."""

import random

import pytest

from tests.syntax.samples import COMMENTED
from tests.syntax.test_spellings import SOURCES
from tirc.ir.equal import equal
from tirc.syntax import format_source, parse


def test_canonical_text_with_comments_is_left_alone():
    assert format_source(COMMENTED) == COMMENTED


def test_comments_follow_their_statements_into_canonical_form():
    written = """\
from tvm.script import (
    tir as T,  # old name
)
@T.prim_func
def f(a: T.handle,  # input
      n: T.int32):
  A = T.match_buffer(a, [4])  # four
  for i in T.serial(0, 4):
    with T.block("b"):
      T.block_attr({"k": 1})  # a hint
      A[i] += (
        # one more
        1)  # the update
"""
    assert format_source(written) == (
        """\
from tvm.script import (tir as T)  # old name
@T.prim_func(s_tir=True)
def f(A: T.Buffer((4,), "float32"), n: T.int32):  # input
    # with T.sblock("root"):
    # four
    for i in range(4):
        with T.sblock("b"):
            T.sblock_attr({"k": 1})  # a hint
            # one more
            A[i] = A[i] + T.float32(1.0)  # the update
"""
    )


def with_comments(text, seed):
    rng, lines = random.Random(seed), []
    for line in [*text.splitlines(), ""]:
        if rng.random() < 0.4:
            lines.append(f"{' ' * rng.randrange(16)}# <{len(lines)}>")
        lines.append(f"{line}  # <{len(lines)}>" if rng.random() < 0.4 else line)
    return "\n".join(lines)


def check_comments_survive(text):
    formatted = format_source(text)
    for number in range(text.count("\n") + 1):
        assert formatted.count(f"# <{number}>") == text.count(f"# <{number}>"), text
    assert format_source(formatted) == formatted, text
    assert equal(parse(formatted), parse(text))


@pytest.mark.parametrize("text", SOURCES, ids=range(len(SOURCES)))
def test_no_comment_is_lost_wherever_it_stands(text):
    for seed in range(4):
        check_comments_survive(with_comments(text, seed))
