"""The cache of compiled code: what is a hit, what is not, and that a hit behaves as a compilation does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tirc
from tests.graphs.support import X, assert_same, module
from tests.support import kernel
from tirc import cache
from tirc.cli.golden import capture
from tirc.driver import images
from tirc.driver.compilation import Compilation

GATHER = kernel("A: n, B: n", "for i in T.parallel(n):\n    B[i] = A[A[i]]")
MODEL = module(
    """
    a = R.call_tir(cls.smooth, (w,), R.Tensor((n * 2,), "int32"))
    return (R.call_tir(cls.add, (a, x), R.Tensor((n * 2,), "int32")), R.shape_of(a))
    """,
    'v: R.Tensor((n,), "int32"), w: R.Tensor(("n * 2",), "int32"), x: R.Tensor(("n * 2",), "int32")',
)
ORDER = np.array([1, 2, 0], np.int32)


@pytest.fixture(autouse=True)
def no_cached_code(tmp_path, monkeypatch):
    """Here the cache is on, and empty."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "_STARTED", float("inf"))


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one with each compilation that generates code."""
    calls, image = [], Compilation.image
    monkeypatch.setattr(Compilation, "image", lambda *args: calls.append(1) or image(*args))
    return calls


def gathered(**options):
    out = np.zeros(3, np.int32)
    tirc.compile(GATHER, **{"opt": 0, **options})(ORDER, out)
    return out.tolist()


def code_entries():
    return [Path(it.path) for it in cache.entries() if Path(it.path).name.startswith("code-")]


def test_a_hit_checks_its_arguments_and_reports_failures_in_the_current_file(tmp_path, compiled):
    for name in ("first.tir", "second.tir"):
        (path := tmp_path / name).write_text(GATHER)
        gather, out = tirc.compile(path), np.zeros(3, np.int32)
        gather(ORDER, out)
        assert out.tolist() == [2, 0, 1]
        with pytest.raises(tirc.TircError, match=rf"{name}:5:16: error: .*out of bounds"):
            gather(ORDER + 1, out)
        with pytest.raises(tirc.TircError, match="is 2, not n"):
            gather(ORDER, out[:2])
        with pytest.raises(tirc.TircError, match="overlap"):
            gather(out, out)
    assert len(compiled) == 1


def test_a_hit_takes_new_constants_and_other_sizes(compiled):
    for size in (4, 8):
        v, w, x = X[:size], X[: 2 * size] + size, X[-2 * size :]
        model = tirc.compile(MODEL, constants={"v": v, "w": w}, opt=1)
        assert_same(tirc.compile(MODEL, interpret=True)(v, w, x), model(x))
    with pytest.raises(tirc.TircError, match="takes an array of int32"):
        tirc.compile(MODEL, constants={"v": v, "w": w.astype(float)}, opt=1)
    assert len(compiled) == 1
    assert_same(model(x), tirc.compile(MODEL, constants={"v": v}, opt=1)(w, x))
    assert len(compiled) == 2


def test_whatever_decides_the_code_is_in_the_key(compiled, monkeypatch):
    changes = [
        {},
        {"opt": 1},
        {"threads": 77},
        {"unchecked": True},
        {"strict_float": True},
        {"schedule": "\n"},
    ]
    for options in (*changes, *changes):
        assert gathered(**options) == [2, 0, 1]
    assert len(compiled) == len(changes)
    for name, value in [("_own_code", lambda: b"another tirc"), ("LLVM_VERSIONS", "another LLVM")]:
        monkeypatch.setattr(images, name, value)
        gathered()
    host = images.Target.host()
    monkeypatch.setattr(images.Target, "host", lambda: type(host)(**{**vars(host), "cpu": "another CPU"}))
    gathered()
    assert len(compiled) == len(changes) + 3


def test_every_file_of_the_package_that_holds_code_is_in_the_key():
    files = [it for it in Path(tirc.__file__).parent.rglob("*") if it.is_file()]
    left_out = set(files).difference(map(Path, images._own_files()))
    assert {it.suffix for it in left_out} <= {".pyc", ".typed"}


def test_a_module_of_parsed_functions_reports_failures_in_their_own_file(tmp_path, compiled):
    for name in ("first.tir", "second.tir"):
        (path := tmp_path / name).write_text(GATHER)
        gather = tirc.compile(tirc.Module(tirc.parse(path).functions), opt=0)
        with pytest.raises(tirc.TircError, match=f"{name}:5:16"):
            gather(ORDER + 1, ORDER.copy())
    assert len(compiled) == 1


def test_a_module_is_found_by_its_own_text_and_not_by_that_of_its_source(compiled):
    source = tirc.parse(GATHER)
    for program in (source, tirc.lower(source), tirc.parse(GATHER)):
        tirc.compile(program, opt=0)
    assert len(compiled) == 2


@pytest.mark.parametrize("damage", [lambda it: it[:-9], lambda it: it[:500] + b"\xcc" * 64 + it[564:], None])
def test_a_damaged_entry_is_rebuilt(damage, compiled):
    gathered()
    (entry,) = code_entries()
    if damage is None:  # its checksum is right, and its content is not an image
        cache.store("code", entry.read_bytes()[4:36], b"something else")
    else:
        entry.write_bytes(damage(entry.read_bytes()))
    assert gathered() == gathered() == [2, 0, 1]
    assert len(compiled) == 2


def test_a_pipe_in_an_entrys_place_is_replaced(compiled):
    gathered()
    (entry,) = code_entries()
    entry.unlink()
    os.mkfifo(entry, 0o600)
    assert gathered() == gathered() == [2, 0, 1]
    assert len(compiled) == 2


def test_a_full_disk_leaves_nothing_behind(monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert gathered() == [2, 0, 1]
    assert cache.entries() == []


def test_what_is_not_kept(monkeypatch):
    gathered(cache=False)
    calling = module('return R.call_dps_packed("device", (x,), V)')
    assert_same(X, tirc.compile(calling, libs={"device": lambda a, b: np.copyto(b, a)})(X))
    monkeypatch.setattr(cache, "_STARTED", 0)  # tirc's files are newer than the process
    gathered()
    assert code_entries() == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 3500)])
def test_the_entries_used_longest_ago_make_room(limit, value, monkeypatch):
    monkeypatch.setattr(cache, limit, value)
    for age, name in enumerate("abc"):
        cache.store(name, b"", bytes(1000))
        os.utime(f"{cache.folder()}/{name}-00000000", (age, age))
    assert cache.load("a", b"")
    cache.store("d", b"", bytes(1000))
    assert [name for name in "abcd" if cache.load(name, b"")] == ["a", "c", "d"]


def test_the_command_line_uses_the_cache_unless_the_passes_are_watched(compiled):
    def run(*flags):
        done = capture(["run", "-", "--size", "n=9", "-O0", *flags], GATHER)
        assert done.status == 0
        return done

    assert run().stdout == run().stdout
    assert len(compiled) == 1
    assert "check-bounds" in run("--time-passes").stderr and "at run time" in run("--remarks").stderr
    run("--no-cache")
    assert len(compiled) == 4
    (other := Path(cache.folder()) / "notes.txt").write_text("not tirc's")
    assert "\n0 of " not in capture(["cache"], "").stdout
    assert "\n0 of " in capture(["cache", "--clear"], "").stdout
    assert other.exists() and code_entries() == []


def test_another_process_loads_the_code_without_the_compiler(tmp_path):
    root = Path(tirc.__file__).parents[1]
    for folder in ("tirc", "grammar"):  # a copy, which nobody edits meanwhile
        shutil.copytree(root / folder, tmp_path / "copy" / folder, ignore=shutil.ignore_patterns("*.pyc"))
    script = f"""
import sys, numpy, tirc
out = numpy.zeros(100_000, "int32")
tirc.compile({GATHER!r}, opt=0, threads=2)(numpy.arange(100_000, dtype="int32")[::-1].copy(), out)
print(out[7], "tirc.passes" in sys.modules, "tirc.backend.llvm.statements" in sys.modules)
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "copy") for _ in range(2)]
    assert runs == [b"7 True True\n", b"7 False False\n"]
