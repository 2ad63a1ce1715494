"""Nesting past a limit is found ahead of the parser, and nothing within the limits is refused."""

import pytest

import tirc
from benchmarks import growing
from benchmarks.growing import kernel, nested
from tirc import syntax
from tirc.errors import TircError
from tirc.syntax.foresight import refuse_deep_nesting


def tower(header, depth):
    return kernel([*(" " * n + header for n in range(depth)), " " * depth + "Y[0] = 0"])


def grid(count):
    names = ", ".join(f"i{n}" for n in range(count))
    return kernel([nested(f"for {names} in T.grid({'1, ' * count}):", "Y[0] = 0")])


#: A program of any depth, and the greatest depth that is read.
KINDS = {
    "loops": (lambda depth: growing.depth(depth).text, 128),
    "grid": (grid, 128),
    "elifs": (lambda depth: growing.elifs(depth).text, 999),
    "ifs": (lambda depth: tower("if X[0] < 1:  # (", depth), 1000),
    "blocks": (lambda depth: tower('with T.sblock("(#"):', depth), 1000),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_agrees_with_the_reader_at_the_limit(kind, monkeypatch):
    program, most = KINDS[kind]
    refuse_deep_nesting(syntax.as_source(program(most)))
    with pytest.raises(TircError) as early:
        refuse_deep_nesting(syntax.as_source(program(most + 1)))
    monkeypatch.setattr(syntax, "_LARGE", 1 << 30)
    with pytest.raises(TircError) as late:
        tirc.parse(program(most + 1))
    assert early.value.diagnostic.message == late.value.diagnostic.message
    assert early.value.diagnostic.span.line == late.value.diagnostic.span.line


@pytest.mark.parametrize(
    "last", [grid(129), kernel(["Y[0] = (1" + "\n+ 1" * 30_001 + ")"])], ids=["loops", "sum"]
)
def test_what_precedes_it_in_a_large_file_is_not_parsed(last):
    with pytest.raises(TircError, match="nested more than"):
        tirc.parse("never read\n" * 50_000 + last)


def test_strings_comments_and_wide_statements_are_not_nesting():
    deep = growing.depth(200).text
    comment = "".join(f"# {line}\n" for line in deep.splitlines())
    wide = kernel([f"if T.call_extern('bool', 'f', {'-1, ' * 30_000}): Y[0] = 0", *["if X[0]: pass"] * 2000])
    refuse_deep_nesting(syntax.as_source(f'"""é\n{deep}"""\n{comment}{wide}'))
