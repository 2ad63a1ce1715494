import pytest
from rich.cells import cell_len

from tirc.errors import Diagnostic, Source, Span, note
from tirc.report.diagnostics import show_diagnostic
from tirc.report.tables import duration
from tirc.report.text import render


def span(text, part, name="f.tir"):
    return Span(Source(name, text), text.index(part), text.index(part) + len(part))


def lines(at, message="wrong"):
    return show_diagnostic(Diagnostic("error", message, at)).plain.splitlines()


def test_layout_with_notes_and_a_hint():
    text = "for t in T.parallel(8):\n    S[t + 1] = S[t]\n"
    notes = (note("read here", span(text, "S[t]")), note("no place"))
    error = Diagnostic("error", "not parallel", span(text, text[:-1]), notes, "use range")
    assert show_diagnostic(error).plain == (
        "f.tir:1:1: error: not parallel\n"
        "  1 | for t in T.parallel(8):\n"
        "    | ^^^^^^^^^^^^^^^^^^^^^^^\n"
        "f.tir:2:16: note: read here\n"
        "  2 |     S[t + 1] = S[t]\n"
        "    |                ^^^^\n"
        "note: no place\n"
        "help: use range\n"
    )


@pytest.mark.parametrize("before", ["\t\t", "行列 = ", "e\u0301 = ", "\x1b[2J\u202e ", "x + " * 5000])
@pytest.mark.parametrize("after", ["", " + y" * 5000])
def test_the_underline_stays_under_its_span(before, after):
    _, source, underline = lines(span(f"{before}HERE{after}\n", "HERE"))
    assert cell_len(source[: source.index("HERE")]) == underline.index("^")
    assert underline.endswith(" ^^^^")
    assert source.isprintable() and len(source) < 150


def test_a_huge_span_is_cut():
    _, source, underline = lines(span("x + " * 5000, "x + " * 5000))
    assert source.endswith("...") and len(underline) <= len(source) < 150


def test_an_empty_span_at_the_end_has_a_caret():
    assert lines(Span(Source("f", "a +"), 3, 3))[1:] == ["  1 | a +", "    |    ^"]


def test_users_text_is_inert_in_colour():
    error = Diagnostic("error", "[/bold] :smile: \x1b]0;x\a\nf.tir:1:1: forged", span("x", "x", "[red]\r"))
    shown = render(show_diagnostic(error), colour=True)
    assert r"[/bold] :smile: \x1b]0;x\x07\nf.tir:1:1: forged" in shown and r"[red]\r" in shown
    assert "\x1b[1;31merror: " in shown


def test_durations_keep_three_digits():
    assert [duration(s) for s in (8.12e-7, 9.997e-4, 0.0123, 125)] == [
        "812 ns",
        "1 ms",
        "12.3 ms",
        "125.00 s",
    ]
