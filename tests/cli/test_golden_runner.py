from pathlib import Path

import pytest

PROGRAM = '@T.prim_func\ndef main(A: T.Buffer((2,), "int32")):\n    A[0] = 1 + 2\n'


def write(name, *commands, program=PROGRAM):
    path = Path("suite", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"# RUN: {command}\n" for command in commands) + program)
    return path, path.with_name(f"{path.name}.expected")


def test_update_records_and_a_mismatch_shows_a_diff(tirc):
    path, expected = write("deep/-a b.tir", "tirc lower %s")
    assert "has no transcript" in tirc("test suite", status=1).stderr and not expected.exists()
    assert tirc("test suite --update").stdout.endswith("0 passed, 1 updated, 0 failed\n")
    assert expected.read_text() == "$ tirc lower %s\n" + tirc("lower -", PROGRAM).stdout
    assert tirc("test suite suite/deep").stdout == "1 passed, 0 failed\n"
    path.write_text(path.read_text().replace("1 + 2", "4"))
    said = tirc("test suite", status=1).stderr
    assert "\n-    A[0] = 3\n" in said and "\n+    A[0] = 4\n" in said


def test_the_transcript_format(tirc):
    write("other.tir")
    commands = "tirc check other.tir", "tirc lower 'no such' | tirc check -", "tirc fmt %s | tirc diff %s -"
    _, expected = write("a.tir", *commands)
    tirc("test --update suite")
    assert expected.read_text() == (
        "$ tirc check other.tir\n\n"
        "$ tirc lower 'no such' | tirc check -\n"
        f"[stderr]\n{tirc('''lower 'no such' ''', status=1).stderr}[exit 1]\n\n"
        "$ tirc fmt %s | tirc diff %s -\n"
    )


def test_place_terminal_and_line_ends_make_no_difference(tirc, monkeypatch):
    files = write("a.tir", "tirc check %s", "tirc check --help", program=PROGRAM.replace("A[0]", "A[5]"))
    tirc("test --update suite")
    assert "\na.tir:5:" in files[1].read_text()
    for file in files:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir("suite")
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert tirc("test a.tir").stdout == "1 passed, 0 failed\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("touch made", "runs only tirc"),
        ("tirc lower %s | cat", "runs only tirc"),
        ("tirc lower %s > made", "no shell"),
        ("tirc check %s && tirc lower %s", "no shell"),
        ("tirc lower '%s", "no closing quotation"),
        ("tirc test .", "cannot run `tirc test`"),
        ("tirc lowr %s", "not a valid command"),
    ],
)
def test_a_wrong_header_fails_even_with_update(tirc, command, said):
    path, _ = write("a.tir", command)
    stderr = tirc("test --update suite", status=1).stderr
    assert stderr.startswith("suite/a.tir:1:8: error:") and said in stderr
    assert list(path.parent.iterdir()) == [path]


def test_nothing_to_run_is_not_a_pass(tirc):
    _, expected = write("a.tir")
    assert "no tests" in tirc("test suite", status=1).stderr
    assert "no such file" in tirc("test absent", status=1).stderr
    expected.touch()
    assert "names no command" in tirc("test suite", status=1).stderr
