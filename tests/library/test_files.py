"""The kinds of file that `tirc build` writes, and what it refuses."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import tirc
from tests.library.support import build, run_c, shell, tools, undefined
from tests.support import kernel
from tirc.cli.golden import capture

ROOT = Path(__file__).parents[2]
MATMUL = ROOT / "examples/matmul.tir"
USE = """
#include <stdio.h>
#include "a_library_with_a_long_name.h"
static float a[128 * 128], c[128 * 128];
int main(void) {
    a[0] = 3;
    return a_library_with_a_long_name_run_malloc(a, a, c) || printf("%g", c[0]) < 0;
}
"""


@pytest.mark.parametrize(("suffix", "target"), [(".a", "host"), (".s", "host"), (".s", "cortex-a76"), (".s", "riscv64-v"), (".a", "riscv64")])  # fmt: skip
def test_a_c_compiler_takes_each_kind(tmp_path, suffix, target):
    tools(target)
    output = tmp_path / f"a_library_with_a_long_name{suffix}"
    assert tirc.build(MATMUL, output, target=target) == [output, output.with_suffix(".h")]
    assert run_c(tmp_path, USE, output.name, target=target) == b"9"


def test_llvm_ir_names_its_target_and_needs_no_tool(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    build(MATMUL, "--target", "aarch64-dotprod", "-o", tmp_path / "m.ll", "--name", "gemm")
    text = (tmp_path / "m.ll").read_text()
    module = llvm.parse_assembly(text)
    exported = [it.name for it in module.functions if not it.is_declaration and it.linkage.name == "external"]
    assert exported == ["gemm_run", "gemm_arena_bytes", "gemm_message"]
    assert module.triple.startswith("aarch64") and "+dotprod" in text


def test_a_shared_library_loads(tmp_path):
    tools("host")
    library = ctypes.CDLL(tirc.build(MATMUL, tmp_path / "libm_m.so", threads=2)[0])
    a, c, arena = np.ones((128, 128), "float32"), np.zeros((128, 128), "float32"), np.zeros(1 << 20, "uint8")
    assert library.m_m_run(a.ctypes, a.ctypes, c.ctypes, arena.ctypes, ctypes.c_size_t(arena.size)) == 0
    assert (c == 128).all()


@pytest.mark.parametrize("target", ["x86-64-v2", "aarch64", "riscv64"])
def test_one_thread_links_with_no_library_at_all(tmp_path, target):
    compiler, _ = tools(target)
    body = """
        for i in range(n):
            A[i] = 0
        for i in range(n - 1):
            B[i] = B[i + 1]
        for i in range(n):
            C[i] = T.Cast("float16", T.tanh(T.Cast("float32", C[i])) + T.floor(T.Cast("float32", C[i])))
    """
    tirc.build(kernel("A: n, B: n, C: n float16", body), tmp_path / "it.o", target=target, threads=1, opt=1)
    assert undefined(tmp_path, "it.o", target) == set()
    shell(compiler, "-nostdlib", "-static", "-e", "it_run", "it.o", folder=tmp_path)


def test_every_run_writes_the_same_bytes(tmp_path):
    script = "import sys, pathlib, tirc; tirc.build(pathlib.Path(sys.argv[1]), 'r.a', target='neon')"
    results = []
    for seed in "12":
        (folder := tmp_path / seed).mkdir()
        source = folder / "residual.tir"
        source.write_text((ROOT / "examples/residual.tir").read_text())
        environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", script, source], cwd=folder, env=environment, check=True)
        results.append([(folder / name).read_bytes() for name in ("r.a", "r.h")])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-o", "m.exe"], 2, "end its name with .o, .a, .so, .s or .ll"),
        (["-o", "m.o", "--target", "sparc"], 1, "x86-64-v2"),
        (["-o", "m.o", "--target", "cortex-a7"], 1, "riscv64"),
        (["-o", "m.o", "--name", "my model"], 2, "try my_model"),
        (["-o", "m.o", "--header", "m.o"], 2, "both the library and its header"),
        (["-o", "m.o", "--header", "missing/m.h"], 1, "cannot write missing/m.h"),
        (["-o", "own.o"], 1, "would replace own.h, which tirc did not write"),
        (["-o", "m.so", "--target", "riscv64"], 1, "needs a linker for riscv64"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    before = {"m.o": "old", "own.h": "int mine;"}
    for name, text in before.items():
        Path(name).write_text(text)
    done = capture(["build", str(MATMUL), *arguments])
    assert done.status == status and words in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_run_refuses_code_for_another_machine():
    done = capture(["run", str(MATMUL), "--target", "riscv64-v"])
    assert done.status == 1 and "cannot run on this machine" in done.stderr and "tirc build" in done.stderr
