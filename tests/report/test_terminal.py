"""On a terminal nothing is wider than the window, and carets stay under what they mean."""

import random
from html.parser import HTMLParser

import pytest
from rich.cells import cell_len
from rich.text import Text

import tirc
from tirc.errors import Diagnostic, Source, Span
from tirc.report.diagnostics import show_diagnostic
from tirc.report.diff import show_diff
from tirc.report.folding import fold
from tirc.report.matching import Matcher
from tirc.report.tables import show_table


@pytest.mark.parametrize("width", [40, 80, 160])
def test_folding_loses_nothing(width):
    pick = random.Random(width)
    for _ in range(100):
        text = "".join(pick.choices(["word ", "宽", " " * 9, "x" * 70, ", ", "\n"], k=40)) + "\n"
        folded = fold(Text(text), width).plain
        assert max(map(cell_len, folded.splitlines())) <= width
        assert "".join(folded.split()) == "".join(text.split()) and folded.endswith("\n")


def test_the_last_column_folds_under_itself():
    table = show_table(("name", "values"), [("Y", " ".join(["0.125"] * 8))], "<<")
    assert fold(table, 40).plain.splitlines()[1:] == [
        "Y     " + " ".join(["0.125"] * 5),
        "      0.125 0.125 0.125",
    ]


def test_carets_fold_with_their_line():
    old = "    " + " + ".join(f"A[{n}]" for n in range(40)) + "\n"
    lines = fold(show_diff(old, old.replace("[33]", "[77]"), "a", "b", guides=True), 50).plain.splitlines()
    marked = [lines[at - 1][it.index("^") :][: it.count("^")] for at, it in enumerate(lines) if it[0] == "?"]
    assert marked == ["33", "77"]


@pytest.mark.parametrize("filler", ["a + ", "\t", "宽"])
@pytest.mark.parametrize("width", [40, 80, 160])
def test_an_excerpt_fits_above_its_underline(filler, width):
    text = f"{filler * 100}HERE{filler * 100}"
    span = Span(Source("f", text), text.index("HERE"), text.index("HERE") + 4)
    _, line, carets = show_diagnostic(Diagnostic("error", "x", span), width).plain.splitlines()
    assert cell_len(line) <= width and cell_len(line.partition("HERE")[0]) == carets.index("^^^^")


def test_a_short_diff_is_minimal():
    pick = random.Random(0)
    for _ in range(200):
        old, new = (pick.choices("abc", k=pick.randrange(12)) for _ in "12")
        best = [0] * (len(new) + 1)
        for item in old:
            above, best = best, [0]
            for j, other in enumerate(new):
                best.append(above[j] + 1 if item == other else max(above[j + 1], best[j]))
        assert sum(block.size for block in Matcher(old, new).get_matching_blocks()) == best[-1]


@pytest.mark.parametrize("statements", [1, 400])
def test_a_notebook_shows_text_as_text(statements):
    check = f'    assert A[0] < 1, "</pre><script>&amp;{"x" * 600}"\n'
    module = tirc.parse('@T.prim_func\ndef main(A: T.Buffer((2,), "int32")):\n' + check * statements)
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(module._repr_html_())
    assert tags == {"pre", "span"} and "".join(texts) == str(module)
