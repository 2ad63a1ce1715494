"""The emitted stub takes NumPy's scalars and raw handles itself, and just as `bind_arguments` would."""

import pickle

import numpy as np
import pytest

import tirc
from tests.support import kernel
from tirc.backend.llvm import loader

SCALARS = kernel("Y: 3 float64, k: T.int16, x: T.float32, b: T.bool", "Y[0] = k\nY[1] = x\nY[2] = b")
HANDLE = kernel(
    "Y: 2, p: T.handle",
    """
    if Y[1] == 1:
        P = T.decl_buffer((4,), "int32", data=p)
        Y[0] = P[3]
    """,
)


@pytest.fixture
def slow_calls(monkeypatch):
    calls, bind = [], loader.bind_arguments
    monkeypatch.setattr(loader, "bind_arguments", lambda *args: calls.append(args) or bind(*args))
    return calls


def test_scalars(slow_calls):
    native, out = tirc.compile(SCALARS), np.zeros(3)
    for k, x, b in [
        (np.int64(-7), np.float32(0.1), np.True_),
        (np.uint8(200), np.float64(0.1), np.False_),
        (3, -2, True),
    ]:
        native(out, k, x, b)
        assert out.tolist() == [k, float(np.float32(x)), b]
    assert not slow_calls
    native(out, 1, 2**53 + 2**29 + 1, True)  # through a double, it would round twice
    assert out[1] == 2**53 + 2**30
    for wrong in (np.int32(40_000), np.uint64(2**63), np.float32(1)):
        with pytest.raises(tirc.TircError, match="k takes a value of int16"):
            native(out, wrong, 0.0, True)


def test_handles(slow_calls):
    native, data = tirc.compile(HANDLE), np.arange(4, dtype=np.int32)
    for handle in (data, data.ctypes.data, data.view(np.uint8).reshape(4, 4)):
        native(out := np.ones(2, np.int32), handle)
        assert out[0] == 3
    native(np.zeros(2, np.int32), None)
    assert not slow_calls
    frozen = np.frombuffer(bytes(16), np.int32)
    for words, handle in {
        "overlaps": data,
        "read-only": frozen,
        "contiguous": np.zeros(8)[::2],
        "objects": np.zeros(2, object),
        "address": -1,
    }.items():
        with pytest.raises(tirc.TircError, match=words):
            native(data[2:], handle)


def test_an_unpickled_array_is_as_quick_and_a_swapped_one_is_refused(slow_calls):
    double = tirc.compile(kernel("A: 2, B: 2", "for i in range(2):\n    B[i] = A[i] * 2"))
    a, b = pickle.loads(pickle.dumps(np.array([1, 2], np.int32))), np.zeros(2, np.int32)
    double(a, b)
    assert b.tolist() == [2, 4]
    assert not slow_calls
    with pytest.raises(tirc.TircError):
        double(a.astype(">i4"), b)
