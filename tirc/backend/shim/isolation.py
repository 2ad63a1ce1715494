"""Running native kernels in a child process, so that a crash becomes a diagnostic.

Each call site counts the calls that it has in flight, in memory that parent and child share. When
the child dies, the parent reads there which kernel it was in.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import NoReturn, TypeVar

from tirc.errors import Diagnostic, TircError
from tirc.ir import Call

_T = TypeVar("_T")


class Counters:
    def __init__(self) -> None:
        self._counters: list[tuple[Call, ctypes.c_int32]] = []

    def add(self, call: Call) -> ctypes.c_int32:
        offset = len(self._counters) * ctypes.sizeof(ctypes.c_int32) % mmap.PAGESIZE
        if not offset:
            self._page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_SHARED)
        counter = ctypes.c_int32.from_buffer(self._page, offset)
        self._counters.append((call, counter))
        return counter

    def take_in_flight(self) -> list[Call]:
        """The calls that began and did not end. They are then forgotten."""
        calls = [call for call, counter in self._counters if counter.value]
        for _, counter in self._counters:
            counter.value = 0
        return calls


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)  # what kernels printed


def run_isolated(action: Callable[[], _T], counters: Counters) -> _T:
    _flush()
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        os.close(reader)
        _serve(action, writer)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            reply = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status or not reply:
        raise _crash(status, counters.take_in_flight())
    result: _T
    result, failure = pickle.loads(reply)
    if isinstance(failure, Diagnostic):
        raise TircError.of(failure)
    if failure is not None:
        raise failure
    return result


def _serve(action: Callable[[], object], writer: int) -> NoReturn:
    """The child's whole life. It sends the parent a result and a failure, of which one is None."""
    import faulthandler
    import traceback

    try:
        faulthandler.disable()
        try:
            reply = pickle.dumps((action(), None))
        except TircError as error:
            reply = pickle.dumps((None, error.diagnostic))
        except (KeyboardInterrupt, MemoryError, OSError) as error:
            reply = pickle.dumps((None, error))
        except Exception:  # a bug, whose traceback would not survive pickling
            reply = pickle.dumps((None, RuntimeError(traceback.format_exc())))
        with open(writer, "wb") as pipe:
            pipe.write(reply)
        _flush()
    finally:
        os._exit(0)


def _crash(status: int, calls: list[Call]) -> TircError:
    event = (
        f"crashed: {signal.strsignal(-status)}" if status < 0 else f"ended the process with status {status}"
    )
    hint = "check the types and sizes of the arguments; --check-calls finds writes outside an access pointer"
    if not calls:
        return TircError(f"between calls of native kernels, the program {event}", hint=hint)
    names = " or ".join(dict.fromkeys(call.name for call in calls))
    return TircError(f"{names} {event}", calls[0].span, hint=hint)
