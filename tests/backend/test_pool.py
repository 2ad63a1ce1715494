"""The thread pool, driven by tasks written in Python and in LLVM IR."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, c_int32, c_int64, c_void_p
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from tirc.backend.llvm import pool
from tirc.backend.llvm.emit import I32, I64, PTR, Module

Task = CFUNCTYPE(c_int64, c_void_p, c_int64, c_int64, c_int32)
ParallelFor = CFUNCTYPE(c_int64, Task, c_void_p, c_int64, c_int32)
#: Only a broken pool makes anything wait this long.
PATIENCE = 60
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def parallel_for(task, count, threads, address=None):
    callback = Task(lambda _, begin, end, worker: task(begin, end, worker) or 0)
    return ParallelFor(address or pool.load())(callback, None, count, threads)


def together(threads, action, address=None):
    """What `action()` gives on each worker, while all of them are in a task at once."""
    barrier, results = threading.Barrier(threads, timeout=PATIENCE), {}

    def task(begin, end, worker):
        barrier.wait()
        results[worker] = action()

    parallel_for(task, threads, threads, address)
    return [results[worker] for worker in range(threads)]


def in_new_process(code):
    prelude = (
        f"import sys; sys.path[:0] = {[str(Path(__file__).parent), *sys.path]}; from test_pool import *\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", prelude + code], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("threads", [-1, 1, 2, 3, 8])
@pytest.mark.parametrize("count", [-5, 0, 1, 2, 7, 191, 100_003, 2**63 - 1])
def test_ranges_cover_the_iterations_once(count, threads):
    ranges = []
    assert parallel_for(lambda *call: ranges.append(call), count, threads) == 0
    reached = 0
    for begin, end, worker in sorted(ranges):
        assert reached == begin < end
        assert 0 <= worker < max(threads, 1)
        reached = end
    assert reached == max(count, 0)


def test_the_caller_is_worker_0_and_the_others_persist():
    first = together(4, threading.get_native_id)
    assert first[0] == threading.get_native_id()
    assert len(set(first)) == 4
    assert together(4, threading.get_native_id) == first


def test_each_worker_starts_on_its_own_share():
    barrier, starts = threading.Barrier(4, timeout=PATIENCE), {}

    def task(begin, end, worker):
        if worker not in starts:
            starts[worker] = begin
            barrier.wait()

    parallel_for(task, 1000, 4)
    assert starts == {0: 0, 1: 250, 2: 500, 3: 750}


@pytest.mark.parametrize("stuck", [0, 1])
def test_others_take_over_the_share_of_a_stuck_thread(stuck):
    finished, arrived, counts = threading.Event(), threading.Event(), [0, 0]

    def task(begin, end, worker):
        if worker != stuck:
            arrived.wait(PATIENCE)
        counts[worker] += end - begin
        if sum(counts) == 1024:
            finished.set()
        if worker == stuck:
            arrived.set()
            finished.wait(PATIENCE)

    parallel_for(task, 1024, 2)
    assert counts[stuck] <= 128
    assert sum(counts) == 1024


def test_the_earliest_failure_wins_even_when_it_comes_last():
    later_failed = threading.Event()

    def task(begin, end, worker):
        if begin <= 10 < end:
            later_failed.wait(PATIENCE)
            return -(2**40)
        if end > 900:
            later_failed.set()
            return 7
        return 0

    assert parallel_for(task, 1000, 3) == -(2**40)
    assert parallel_for(lambda *_: 0, 1000, 3) == 0


def test_a_nested_call_runs_on_its_own_thread():
    def inner():
        calls = []
        parallel_for(lambda *call: calls.append(call), 100, 4)
        return calls

    assert together(3, inner) == [[(0, 100, 0)]] * 3


def test_many_native_calls_from_many_threads():
    """Each call adds 1 to its cells, with a number of threads that keeps changing."""
    module = Module()
    task = module.define("task", I64, [PTR, I64, I64, I32])
    closure, begin, end, worker = task.params
    with task.loop(begin + 1, end + 1) as i:
        cell = task.gep(I64, closure, i)
        task.store(task.load(I64, cell) + 1, cell)
    task.ret((worker.cast("sext", I64) >= task.load(I64, closure)).cast("zext", I64))
    repeat = module.define("repeat", I64, [PTR])
    with repeat.loop(0, 20_000) as i:
        threads = repeat.op("urem", i, 5) + 1
        repeat.store(threads, repeat.params[0])
        status = repeat.call(
            pool.declare(module), task.symbol, repeat.params[0], 999, threads.cast("trunc", I32)
        )
        with repeat.if_(status.ne(0)):
            repeat.ret(status)
    repeat.ret(0)

    llvm.add_symbol(pool.PARALLEL_FOR, pool.load())
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    run = CFUNCTYPE(c_int64, c_void_p)(engine.get_function_address("repeat"))
    cells = np.zeros((4, 1000), "int64")
    assert run(cells[0].ctypes.data) == 0
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(lambda row: run(row.ctypes.data), cells[1:])) == [0, 0, 0]
    assert (cells[:, 1:] == 20_000).all()


def test_workers_block_signals_but_not_faults():
    def mask():
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    caller, worker = together(2, mask)
    assert signal.SIGINT not in caller
    assert {signal.SIGINT, signal.SIGTERM, signal.SIGALRM} <= worker
    assert not {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE} & worker


@on_linux
def test_workers_have_the_stated_stack():
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = c_void_p

    def stack_bytes():
        attributes, size = ctypes.create_string_buffer(128), ctypes.c_size_t()
        libc.pthread_getattr_np(c_void_p(libc.pthread_self()), attributes)
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        return size.value

    assert together(2, stack_bytes)[1] >= pool.STACK_BYTES


@on_linux
def test_idle_workers_fall_asleep_and_wake_again():
    workers = together(3, threading.get_native_id)
    for worker in workers[1:]:
        deadline = time.monotonic() + PATIENCE
        while Path(f"/proc/self/task/{worker}/stat").read_text().rpartition(")")[2].split()[0] != "S":
            assert time.monotonic() < deadline
            time.sleep(0.001)
    assert together(3, threading.get_native_id) == workers


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_call_gets_threads_of_its_own():
    inside, release = threading.Barrier(3, timeout=PATIENCE), threading.Event()
    caller = threading.Thread(target=together, args=(2, lambda: (inside.wait(), release.wait(PATIENCE))))
    caller.start()
    inside.wait()
    child = os.fork()
    if child == 0:
        threads = 0
        try:
            threads = len(set(together(3, threading.get_native_id)))
        finally:
            os._exit(threads)
    release.set()
    caller.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


@on_linux
def test_refused_threads_are_done_without_and_exit_is_clean():
    output = in_new_process("""
import resource
pool.load()
limits = resource.getrlimit(resource.RLIMIT_AS)
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + pool.STACK_BYTES // 2, limits[1]))
calls = []
parallel_for(lambda begin, end, worker: calls.append((end - begin, worker)), 1000, 4)
resource.setrlimit(resource.RLIMIT_AS, limits)
print(sum(size for size, _ in calls), {worker for _, worker in calls}, len(together(4, int)))
parallel_for(lambda *_: 0, 10**6, 10**6)
""")
    assert output == "1000 {0} 4"


@on_linux
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a linker")
def test_the_pool_links_into_a_library(tmp_path):
    pool.load()
    machine = llvm.Target.from_default_triple().create_target_machine(reloc="pic", codemodel="small")
    (tmp_path / "pool.o").write_bytes(machine.emit_object(llvm.parse_assembly(pool.source())))
    link = ["cc", "-shared", "-pthread", "-Wl,-z,nodelete,-z,defs", "pool.o", "-o", "pool.so"]
    subprocess.run(link, cwd=tmp_path, check=True)
    address = ctypes.cast(ctypes.CDLL(tmp_path / "pool.so")[pool.PARALLEL_FOR], c_void_p).value
    assert len(set(together(3, threading.get_native_id, address))) == 3


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_the_pool_compiles_for_other_systems(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(pool.source(triple))
    module.verify()
    assert "isb" in llvm.Target.from_triple(triple).create_target_machine().emit_assembly(module)
