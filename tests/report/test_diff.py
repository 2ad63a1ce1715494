import random

from tirc.report.diff import show_diff
from tirc.report.text import render


def diff(old, new, guides=True):
    return show_diff(old, new, "a", "b", guides=guides)


def marked(text):
    return [text.plain[span.start : span.end] for span in text.spans if "reverse" in span.style]


def test_equal_texts_have_no_diff():
    assert diff("x\n", "x\n").plain == ""


def test_changed_words_are_readable_without_colour():
    assert diff("for i:\n    B[i] = A[i + 0] * 2.5\n", "for i:\n    B[i] = A[i] * 3.5\n").plain == (
        "--- a\n"
        "+++ b\n"
        "@@ -1,2 +1,2 @@\n"
        " for i:\n"
        "-    B[i] = A[i + 0] * 2.5\n"
        "?               ^^^    ^^^\n"
        "+    B[i] = A[i] * 3.5\n"
        "?                  ^^^\n"
    )


def test_colour_highlights_words_and_never_wraps():
    padding = "x + " * 100
    shown = render(diff(f"{padding}old\n", f"{padding}new\n", guides=False), colour=True)
    assert "\x1b[1;7;31mold\x1b[0m" in shown and "\x1b[1;7;32mnew\x1b[0m" in shown
    assert shown.count("\n") == 5


def test_lines_pair_across_indentation_and_removed_lines():
    old = 'with T.sblock("B"):\n    vi = T.axis.spatial(8, i)\n    B[vi] = A[vi] + 1\n'
    assert marked(diff(old, "B[i] = A[i] + 1\n")) == ["vi", "vi", "i", "i"]


def test_unlike_lines_have_no_marks():
    assert marked(diff("for i in range(8):\n", "B[0] = 1\n")) == []


def test_a_missing_final_newline_shows():
    assert "-\\ No newline at end of file" in diff("x", "x\n").plain


def test_markup_and_control_characters_are_text():
    shown = render(diff("[red]a\n", "[red]\x1b[2J\n", guides=False), colour=True)
    assert "[red]" in shown and "\x1b[2J" not in shown


def test_one_word_is_found_in_a_huge_line_and_in_many_lines():
    terms = [f"A[{i}]" for i in range(10_000)]
    other = [*terms[:5000], "A[x]", *terms[5001:]]
    assert marked(diff(" + ".join(terms) + "\n", " + ".join(other) + "\n")) == ["5000", "x"]
    old, new = ("".join(f"{name}[{i}] = {i}\n" for i in range(500)) for name in "AB")
    assert marked(diff(old, new)) == ["A"] * 500 + ["B"] * 500


def test_scattered_changes_get_hunks_of_their_own():
    old, new = (
        "".join(f"A[{i}] = {value if i % 20 == 10 else 0}\n" for i in range(2000)) for value in (1, 2)
    )
    lines = diff(old, new, guides=False).plain.splitlines()
    assert lines[2] == "@@ -8,7 +8,7 @@" and len(lines) == 2 + 100 * 9


def test_applying_the_diff_gives_the_new_text():
    rng = random.Random(0)
    for _ in range(50):
        kinds = rng.choice([4, 40, 400])
        old, new = ([f"A[{rng.randrange(kinds)}] = 1" for _ in range(rng.randrange(120))] for _ in "ab")
        patched, position = [], 0
        for line in diff(*("".join(f"{x}\n" for x in lines) for lines in (old, new))).plain.splitlines()[2:]:
            if line.startswith("@@"):
                start = max(int(line[4:].split(",")[0]) - 1, 0)
                patched, position = patched + old[position:start], start
            if line[0] in " -":
                assert old[position] == line[1:]
                position += 1
            if line[0] in " +":
                patched.append(line[1:])
        assert patched + old[position:] == new
