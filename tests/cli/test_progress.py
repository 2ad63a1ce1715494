"""The line of progress: shown only on a terminal, and gone before anything else is printed."""

import os
import pty
import subprocess
import sys

import pytest

from tirc.driver.progress_line import ProgressLine

#: A pass waits until the line has been drawn, and may then fail.
SCRIPT = """
import sys, threading
from tirc.driver import progress_line as progress
from tirc.cli.app import invoke
from tirc.errors import TircError
from tirc.passes.flatten import Flatten

drawn, text, run = threading.Event(), progress.ProgressLine._text, Flatten.run
def noting(line, seconds):
    if "flatten" in line.stage:
        drawn.set()
    return text(line, seconds)
def waiting(*args):
    drawn.wait(5 if sys.stderr.isatty() else 0.3)
    raise TircError("it went wrong")
progress.DELAY, progress.ProgressLine._text, Flatten.run = 0, noting, waiting
"""
COMMAND = 'sys.exit(invoke(["lower", "matmul.tir"]))'
CALL = """
import pathlib, tirc
try:
    tirc.compile(pathlib.Path("matmul.tir"), cache=False)
except TircError as error:
    sys.exit(str(error))
"""


@pytest.mark.parametrize("start", [COMMAND, CALL], ids=["command", "call"])
def test_the_line_names_the_pass_and_is_erased_before_an_error(start):
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "1"}
    assert (
        subprocess.run([sys.executable, "-c", SCRIPT + start], stderr=terminal, env=environment).returncode
        == 1
    )
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(reader, 4096)
    os.close(reader), os.close(terminal)
    *lines, rest = shown.decode().split("\r\x1b[K")
    assert any(line.startswith("compiling, ") and " s: pass " in line for line in lines)
    assert rest.startswith("tirc: error: it went wrong")


def test_a_pipe_gets_no_line():
    done = subprocess.run([sys.executable, "-c", SCRIPT + COMMAND], capture_output=True, text=True)
    assert done.stderr == "tirc: error: it went wrong\n"


def test_a_name_cannot_break_the_line():
    line = ProgressLine()
    line.subject = "a\n\x1b[2J" + "長" * 99
    assert line._text(1).isprintable() and line._text(1).isascii() and len(line._text(1)) < 40
