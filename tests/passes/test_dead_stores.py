"""drop-dead-stores."""

import numpy as np
import pytest

from tests.passes.footprints import LIBS, sizes_of
from tests.support import interpret, kernel, run_native, transform
from tirc.errors import TircError
from tirc.ir import For, If, Store
from tirc.ir.walk import statements
from tirc.passes.drop_dead_stores import DropDeadStores
from tirc.syntax import parse

DECLARED = 'S = T.alloc_buffer((16,), "int32")\nU = T.alloc_buffer((16,), "int32")\n'
FILL = "for i in range(16):\n    S[i] = X[i]\n"
READ = "for i in range(16):\n    Y[i] += S[i]\n"


def program(body):
    return kernel("X: 16, Y: 16", DECLARED + body)


def dropped(body, **inputs):
    module = transform(program(body), DropDeadStores(), libs=LIBS, **inputs)
    assert DropDeadStores()(module) is module
    return module


def found(module, kind):
    return [stmt for stmt in statements(module.entry().body) if isinstance(stmt, kind)]


def stores(module):
    return "".join(store.buffer.name for store in found(module, Store))


def trips(module):
    return [len(range(loop.start.value, loop.stop.value, loop.step)) for loop in found(module, For)]


@pytest.mark.parametrize(
    "body",
    [
        FILL,
        FILL + "for i in range(16):\n    U[i] = S[i] + 1\n",
        FILL + "for i in range(1, 16):\n    S[i] += S[i - 1]\n",
        FILL + "for i in range(16):\n    x = S[i]\n    if x > 0:\n        U[i] = x\n        S[i] = U[i]\n",
        FILL + "V = S.view(4, 4)\nU[0] = V[1, 1]\n",
    ],
)
def test_temporaries_that_feed_no_result_go(body):
    module = dropped(body + "Y[0] = 1")
    assert stores(module) == "Y" and not sizes_of(module) and not found(module, For)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (FILL + FILL + READ, "SY"),
        (FILL + READ + FILL, "SY"),
        ("S[3] = 1\n" + FILL + READ, "SY"),
        ("for i in range(16):\n    S[i] = 0\n    S[i] = X[i]\n    Y[i] = S[i]\n", "SY"),
        (FILL + "for i, k in T.grid(16, 2):\n    if k == 0:\n        S[i] = 0\n    S[i] += X[k]\n" + READ, "SSY"),
        (FILL + "for i in range(8):\n    S[i] = 0\nY[0] = S[0] + S[7]\n", "SY"),
        # Each first store below can be seen.
        (FILL + READ + FILL + READ, "SYSY"),
        (FILL + "for i in range(15):\n    S[i] = 0\n" + READ, "SSY"),
        (FILL + "for i in range(16):\n    if X[i] > 0:\n        S[i] = 0\n" + READ, "SSY"),
        (FILL + "for i in range(16):\n    S[i] = 0\n    Y[i] = S[15 - i]\n", "SSY"),
        (FILL + "for i in range(16):\n    S[i] = 0\n    if X[i] > 0:\n        break\n" + READ, "SSY"),
        ("if X[0] > 0:\n    S[0] = 1\nelse:\n    S[0] = 2\nY[0] = S[0]", "SSY"),
        ("S[0] = 0\nfor i in range(16):\n    Y[i] = S[0]\n    S[0] = X[i]\n", "SYS"),
        ("S[0] = 3\nwhile S[0] > 0:\n    Y[0] += 1\n    S[0] -= 1\n", "SYS"),
        ("for i in range(16):\n    Y[i] = S[0] if i > 0 else 0\n    S[0] = 1\n    if X[i] > 0:\n        continue\n    S[0] = 2\n", "YSS"),
    ],
)  # fmt: skip
def test_a_store_goes_only_if_no_read_can_see_it(body, left):
    assert stores(dropped(body)) == left


def test_a_store_that_another_thread_reads_after_a_barrier_stays():
    body = """\
for t in T.thread_binding(2, thread="threadIdx.x"):
    if t == 1:
        Y[0] = S[0]
    S[t] = 1
    T.tvm_storage_sync("shared")
    S[t] = 2
"""
    assert stores(dropped(body)) == "YSS"


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        ("for i in range(4):\n    Y[i] = S[i + 5]", [4, 4]),
        ("for i in range(4):\n    Y[i] = S[i * 4]", [4, 4]),
        ("for i in range(3):\n    Y[i] = S[i * 5] + S[i * 5 + 1]", [3, 2, 3]),
        ("for i in range(16):\n    U[15 - i] = S[i]\nfor i in range(4):\n    Y[i] = U[i * 4]", [4, 4, 4]),
        ('Y[0] = T.call_extern("int32", "total", S.access_ptr("r", offset=4, extent=3), 3)', [3]),
        ('Y[0] = T.call_extern("int32", "total", T.address_of(S[4]), 3)', [16]),
    ],
)
def test_a_producer_is_narrowed_without_a_guard(reader, expected):
    module = dropped(FILL + reader)
    assert trips(module) == expected and not found(module, If)


def test_a_descending_producer_keeps_its_direction():
    body = (
        "for i in range(15, -1, -1):\n    S[i] = X[i]\nfor i in range(3):\n    Y[i] = S[i * 5] + S[i * 5 + 1]"
    )
    assert [loop.step for loop in found(dropped(body), For)] == [-1, -1, 1]


def test_a_reduction_is_narrowed_with_its_init():
    body = FILL + "for i, k in T.grid(16, 3):\n    S[i] += X[k]\nfor i in range(4):\n    Y[i] = S[i * 2]"
    assert trips(dropped(body)) == [4, 4, 3, 4]


def test_a_long_chain_is_narrowed_in_one_run():
    lines = [f't{n} = T.alloc_buffer((16,), "int32")' for n in range(20)]
    lines += [f"for i in range(16):\n    t{n}[i] = {f't{n - 1}' if n else 'X'}[i] + 1" for n in range(20)]
    assert set(trips(dropped("\n".join([*lines, "for i in range(4):\n    Y[i] = t19[i * 4]"])))) == {4}


def test_a_store_in_a_loop_that_does_more_is_guarded():
    module = dropped(
        "for i in range(16):\n    S[i] = X[i]\n    Y[i] = 0\nfor i in range(4):\n    Y[i] = S[i * 4]"
    )
    assert [str(branch.condition) for branch in found(module, If)] == ["i % 4 == 0"]


def test_a_scan_keeps_the_elements_that_lead_to_the_one_read():
    assert trips(dropped("S[0] = 0\nfor i in range(1, 16):\n    S[i] = S[i - 1] + X[i]\nY[0] = S[9]")) == [15]


def test_a_call_stays_when_its_result_goes():
    calls = []
    body = 'for i in range(16):\n    S[i] = T.call_extern("int32", "count", i)'
    module = DropDeadStores()(parse(program(body)))
    interpret(module, libs={"count": lambda i: calls.append(i) or 0})
    assert calls == list(range(16)) and not sizes_of(module)


@pytest.mark.parametrize("reader", ["", "Y[0] = S[0]"])
@pytest.mark.parametrize("line", ["S[i] = 7 // X[i]", "assert X[i] != 0\n    S[i] = 1", "S[i] = X[X[i] - 1]"])
@pytest.mark.parametrize("run", [interpret, run_native])
def test_what_would_fail_still_fails(line, reader, run):
    module = DropDeadStores()(parse(program(f"for i in range(16):\n    {line}\n{reader}")))
    with pytest.raises(TircError):
        run(module, given={"X": np.array([1] * 15 + [0], "int32")})


def test_a_pointer_that_may_write_replaces_nothing():
    body = FILL + 'T.call_extern("void", "fill", S.access_ptr("w"), 4, 0)\n' + READ
    assert stores(dropped(body)) == "SY"


def test_a_kept_address_keeps_later_stores():
    body = 'T.call_extern("void", "keep", T.address_of(S[0]))\n' + FILL + 'T.call_extern("void", "wait")'
    module = parse(kernel("X: 16", 'S = T.alloc_buffer((16,), "int32")\n' + body))
    assert DropDeadStores()(module) is module


@pytest.mark.parametrize("first", [0, 1])
def test_a_tile_steps_over_the_elements_that_a_stride_skips(first):
    fill = "for t, i in T.grid(2, 8):\n    S[t * 8 + i] = X[t * 8 + i]\n"
    module = dropped(f"{fill}for i in range(8):\n    Y[i] = S[i * 2 + {first}]\n")
    assert trips(module) == [2, 4, 8]
    assert not found(module, If)
