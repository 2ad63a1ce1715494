from pathlib import Path


def test_fmt_prints_and_rewrites_only_on_request(tirc):
    path = Path("softmax.tir")
    original = path.read_text()
    formatted = tirc("fmt softmax.tir").stdout
    assert "T.sblock(" in formatted and "# Softmax" in formatted
    assert "+++ softmax.tir, formatted" in tirc("fmt --check softmax.tir", status=1).stderr
    assert path.read_text() == original
    assert tirc("fmt -i softmax.tir").stdout == "" and path.read_text() == formatted
    assert tirc("fmt --check softmax.tir") == (0, "", "")
    assert tirc("fmt -", original).stdout == tirc("fmt -i -", original).stdout == formatted


def test_fmt_leaves_a_formatted_file_untouched(tirc):
    tirc("fmt softmax.tir -o out.tir")
    inode = Path("out.tir").stat().st_ino
    tirc("fmt -i out.tir")
    assert Path("out.tir").stat().st_ino == inode


def test_fmt_goes_on_past_a_wrong_file(tirc):
    Path("bad.tir").write_text("def")
    assert tirc("fmt -i bad.tir softmax.tir", status=1).stderr.startswith("bad.tir:1:")
    assert Path("bad.tir").read_text() == "def" and "T.sblock(" in Path("softmax.tir").read_text()


def test_diff_compares_canonical_texts(tirc):
    formatted = tirc("fmt softmax.tir").stdout
    assert tirc("diff softmax.tir -", formatted) == (0, "", "")
    shown = tirc("diff softmax.tir -", formatted.replace("T.max(", "T.min("), status=1).stdout
    assert shown.startswith("--- softmax.tir\n+++ <stdin>\n")
    assert [line.strip("? ") for line in shown.splitlines() if line.startswith("?")] == ["^^^", "^^^"]
