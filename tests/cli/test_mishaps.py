"""A full disk, a cache folder that is of no use, and other processes at work on the same files."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

TIRC = [sys.executable, "-B", "-m", "tirc"]


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "fmt -i matmul.tir",
        "run matmul.tir --save old.npz",
        "build matmul.tir -o old.o",
        "test --update golden/digits.tir",
        "lower matmul.tir --dump-dir dumps",
    ],
)
def test_a_full_disk_loses_nothing(line):
    for name in ("old.npz", "old.o", "golden/digits.tir.expected"):
        Path(name).write_text("old")
    Path("matmul.tir").write_text(Path("matmul.tir").read_text().replace(", ", ",  "))
    before = snapshot()
    done = subprocess.run(
        [*TIRC, *line.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40)),
    )
    assert done.returncode == 1 and re.search("file too large|no room", done.stderr)
    assert snapshot() == before


@pytest.mark.parametrize("ending", ["", "\n\n\n", "\n  \n"])
def test_an_editor_may_change_the_end_of_a_transcript(tirc, ending):
    transcript = Path("golden/digits.tir.expected")
    transcript.write_text(transcript.read_text().rstrip() + ending)
    assert "1 passed" in tirc("test golden/digits.tir").stdout


def test_a_cache_folder_that_cannot_be_made_changes_nothing(tirc):
    expected = tirc("run matmul.tir").stdout
    environment = os.environ | {"XDG_CACHE_HOME": os.path.abspath("matmul.tir")}
    done = subprocess.run([*TIRC, "run", "matmul.tir"], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, expected, "")


def test_processes_share_an_output_a_folder_of_dumps_and_a_new_cache(tirc):
    environment = os.environ | {"XDG_CACHE_HOME": os.path.abspath("cache")}
    line = [*TIRC, "lower", "blur.tir", "-o", "out.tir", "--dump-dir", "dumps"]
    processes = [subprocess.Popen(line, env=environment, stderr=subprocess.PIPE) for _ in range(3)]
    assert [(it.communicate()[1], it.returncode) for it in processes] == [(b"", 0)] * 3
    assert Path("out.tir").read_text() == tirc("lower blur.tir").stdout
    assert not list(Path().rglob("*.tmp"))


def test_a_dump_that_another_process_has_removed_is_no_error(tirc, monkeypatch):
    monkeypatch.setattr(os, "listdir", lambda folder: ["000-input.dump.tir"])
    tirc("lower blur.tir --dump-dir dumps")
    assert Path("dumps/000-input.dump.tir").exists()
