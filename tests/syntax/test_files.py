"""Files as people save them, files that are very large, and the limits on both."""

import os
import subprocess
import sys
from textwrap import indent

import pytest

from tests.syntax.samples import COMMENTED, program
from tirc.errors import TircError
from tirc.ir.equal import equal
from tirc.syntax import decode_source, parse, read_source, source

SAVED = {
    "crlf": COMMENTED.replace("\n", "\r\n"),
    "cr": COMMENTED.replace("\n", "\r"),
    "bom": "\ufeff" + COMMENTED,
    "tabs": COMMENTED.replace("    ", "\t"),
    "two spaces": COMMENTED.replace("    ", "  "),
    "no-break spaces": COMMENTED.replace("    ", "\xa0" * 4),
    "indented paste": "\n" + indent(COMMENTED, "      "),
    "no final newline": COMMENTED.partition("  # nothing")[0],
    "trailing blanks": COMMENTED.replace("\n", " \t\n \n"),
    "backslash": COMMENTED.replace(" + ", " + \\\n "),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_the_way_a_file_is_saved_does_not_matter(text, tmp_path):
    path = tmp_path / "saved.tir"
    path.write_bytes(text.encode())
    assert str(parse(read_source(path))) == str(parse(text)) == str(parse(COMMENTED))


def test_other_encodings_are_refused_with_the_line():
    with pytest.raises(TircError, match=r"f\.tir is not UTF-8 text: line 2 has the byte 0xe9"):
        decode_source("f.tir", "\n# café".encode("latin-1"))


def test_what_cannot_be_read_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "missing.tir"):
        with pytest.raises(TircError, match=f"cannot read {path}"):
            read_source(path)


def test_a_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(source, "MAX_SOURCE_BYTES", 100)
    with pytest.raises(TircError, match="is larger than"):
        parse(COMMENTED)


@pytest.mark.parametrize(
    "value",
    [
        " + ".join(["y"] * 10_000),
        "y - (" * 10_000 + "y - y" + ")" * 10_000,
        "T.max(y, " * 10_000 + "y" + ")" * 10_000,
    ],
    ids=["left", "right", "calls"],
)
def test_ten_thousand_terms(value):
    text = program(f"A[0] = {value}")
    module = parse(text)
    assert str(module) == text
    assert equal(module, parse(text))


def test_a_thousand_functions_that_call_each_other():
    text = "".join(f"@T.prim_func\ndef f{i}(n: T.int32): f{i + 1}(n)\n" for i in range(999))
    module = parse(text + "@T.prim_func\ndef f999(n: T.int32): pass")
    assert equal(parse(str(module)), module)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("A[0] = " + "-" * 30_001 + "y", "more than 30,000 deep"),
        ("if x: pass\n" + "elif x: pass\n" * 1_001, "more than 1,000 deep"),
        ("B[0] = " + "T.abs(" * 40 + "x" + ")" * 40, "too large to be written out twice"),
        ("v = T.Broadcast(y, 100000)", "1 to 4,096 lanes"),
        ('T.func_attr({"k": ' + "[" * 101 + "]" * 101 + "})", "more than 100 deep"),
    ],
    ids=["expression", "statements", "shorthand", "lanes", "attributes"],
)
def test_limits_are_stated(body, words):
    with pytest.raises(TircError, match=words):
        parse(program(body))


def test_only_the_first_run_loads_lark(tmp_path):
    script = f"import sys, tirc.syntax; tirc.syntax.parse({program('pass')!r}); print('lark' in sys.modules)"
    options = {"env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, "text": True}
    assert [subprocess.check_output([sys.executable, "-c", script], **options) for _ in range(2)] == [
        "True\n",
        "False\n",
    ]
