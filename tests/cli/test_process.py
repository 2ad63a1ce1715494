"""What only a real process shows: signals, pipes and terminals."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

TIRC = [sys.executable, "-m", "tirc"]


def run(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*TIRC, *line.split()], text=True, timeout=120, **options)


def on_terminal(line, **variables):
    reader, terminal = pty.openpty()
    run(
        line, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    )
    os.close(terminal)
    shown = b""
    with open(reader, "rb", buffering=0) as file, suppress(OSError):  # Linux ends a terminal with EIO
        while chunk := file.read(4096):
            shown += chunk
    return shown


@pytest.mark.parametrize(
    ("line", "status"), [("lower blur.tir", 0), ("--help", 0), ("diff blur.tir matmul.tir", 1)]
)
def test_a_closed_pipe_is_quiet_and_keeps_the_status(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = run(line, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")


def test_a_file_that_cannot_grow_is_a_diagnostic():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("out.tir").write_text("old")
    before = sorted(os.listdir())
    options = {"preexec_fn": limit, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}}
    done = run("lower blur.tir -o out.tir", **options)
    assert (done.returncode, done.stderr) == (1, "tirc: error: cannot write out.tir: file too large\n")
    assert Path("out.tir").read_text() == "old" and sorted(os.listdir()) == before
    with open("out.tir", "w") as file:
        done = run("lower blur.tir", stdout=file, **options)
    assert (done.returncode, done.stderr) == (
        1,
        "tirc: error: cannot write standard output: file too large\n",
    )


def test_colour_is_for_terminals_that_want_it():
    assert b"\x1b[1;31merror" in on_terminal("lower absent.tir")
    assert on_terminal("lower absent.tir", NO_COLOR="1").startswith(b"tirc: error")


def test_an_ascii_terminal_gets_escapes_and_a_pipe_gets_utf8():
    Path("é.tir").write_text("# é\n" + Path("blur.tir").read_text(), "utf-8")
    assert b"# \\xe9" in on_terminal("fmt é.tir", PYTHONIOENCODING="ascii")
    assert "# é" in run("fmt é.tir", env=os.environ | {"PYTHONIOENCODING": "ascii"}, encoding="utf-8").stdout


@pytest.mark.parametrize("mode", [[], ["--interpret"]])
def test_ctrl_c_stops_an_endless_loop(mode):
    Path("started.py").write_text("def started():\n    print('started', flush=True)\n    return 0\n")
    Path("endless.tir").write_text("""
@T.prim_func
def main(A: T.Buffer((1,), "uint32")):
    A[0] = 0
    T.call_extern("int32", "started")
    while A[0] % 2 == 0:
        A[0] = A[0] + 2
""")
    with subprocess.Popen(
        [*TIRC, "run", "endless.tir", "--lib", "started.py", *mode],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT and process.stderr.read() == b""
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_endless_loop_that_calls_nothing_runs_until_it_is_stopped():
    Path("endless.tir").write_text("""
@T.prim_func
def main(A: T.Buffer((1,), "uint32")):
    A[0] = 0
    while A[0] % 2 == 0:
        A[0] = A[0] + 2
""")
    script = """
import numpy, pathlib, signal, tirc
kernel = tirc.compile(pathlib.Path("endless.tir"))
signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
kernel(numpy.zeros(1, "uint32"))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == -signal.SIGVTALRM


def test_a_crashing_kernel_is_named():
    Path("crash.c").write_text("int npu_prefix_sum(void) { __builtin_trap(); }\n")
    done = run("run offload.tir --lib crash.c")
    assert (
        done.returncode == 1 and done.stderr.startswith("offload.tir:6:") and "npu_prefix_sum" in done.stderr
    )
