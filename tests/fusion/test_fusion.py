"""fuse-calls: each network is run before and after, and then its calls are looked at."""

import numpy as np
import pytest

import tirc
from tests.fusion.networks import TINY, Net, calls, fused, stored
from tirc.ir import Alloc
from tirc.ir.walk import statements
from tirc.passes.hardware import Hardware

WIDE = Hardware(64, 32, 2 << 10, 16 << 10, features=frozenset({"avx2", "avx512vnni"}))
machines = pytest.mark.parametrize("hardware", [TINY, WIDE], ids=["narrow", "wide"])


def temporaries(module):
    allocs = (it for func in module.functions for it in statements(func.body) if isinstance(it, Alloc))
    return [tuple(size.value for size in it.buffer.shape) for it in allocs]


@pytest.mark.parametrize("constants", [False, True])
def test_a_residual_block_is_one_call_for_each_convolution(constants):
    net = Net()
    x = net.conv(net.input(1, 3, 9, 11), 16, 3)
    y = net.conv(net.conv(x, 16, 3), 16, 3, relu=False)
    module = fused(net, net.map(f"T.max({x}[] + {y}[], 0.0)", x), hardware=Hardware(), constants=constants)
    assert len(calls(module)) <= 3 + constants


def test_channels_go_last_inside_and_a_producer_writes_into_its_padding():
    net = Net()
    x = net.conv(net.input(1, 3, 9, 11), 24)
    y = net.conv(x, 24, 3)
    assert stored(fused(net, net.map(f"{x}[] * {y}[]", x))) == [(11, 13, 24), (1, 24, 9, 11)]


@machines
@pytest.mark.parametrize(("stride", "strict_float"), [(1, False), (2, True)])
def test_an_expanded_tensor_exists_only_in_tiles(hardware, stride, strict_float):
    net = Net()
    x = net.conv(net.conv(net.input(1, 2, 75, 6), 8), 48)
    y = net.conv(net.conv(x, 48, 3, stride, groups=48), 8, relu=False)
    module = fused(net, y, hardware=hardware, strict_float=strict_float)
    assert all(np.prod(shape) < 48 * 75 * 6 for shape in stored(module) + temporaries(module))


@pytest.mark.parametrize("constants", [False, True])
def test_producers_write_straight_into_a_concatenation(constants):
    net = Net()
    x = net.input(1, 4, 6, 7)
    module = fused(net, net.concat(net.conv(x, 8), net.conv(x, 12)), constants=constants)
    assert stored(module) == [(1, 20, 6, 7)]


@machines
def test_a_u_net_with_odd_sizes(hardware):
    net = Net()
    skip = net.conv(net.input(2, 3, 14, 10), 20, 3)
    low = net.conv(net.pool(skip), 36, 3, groups=2)
    up = net.op((2, 36, 14, 10), f"{low}[a, b, c // 2, d // 2]")
    module = fused(net, net.conv(net.conv(net.concat(up, skip), 17, 3), 2, 3), hardware=hardware)
    assert (2, 14, 10, 36) not in stored(module)


@pytest.mark.parametrize(("n", "constants"), [(13, False), (13, True), ("n", True)])
def test_attention_keeps_its_scores_inside_one_kernel_whatever_reshapes_lie_between(n, constants):
    net, rows = Net(), "n * 2" if n == "n" else n * 2
    x = net.input(n, 16)
    q, k, v = (net.op((2, n, 8), f"{net.dense(x, 16)}[b, a * 8 + c]") for _ in range(3))
    scores = net.op((2, n, n), f"@ + {q}[a, b, r] * {k}[a, c, r]", (8,))
    weights = net.softmax(net.op((rows, n), f"{scores}[a // {n}, a % {n}, b] * 0.35"))
    weights = net.op((2, n, n), f"{weights}[(a * {n} + b) % ({rows}), c]")
    mixed = net.op((2, n, 8), f"@ + {weights}[a, b, r] * {v}[a, r, c]", (n,))
    module = fused(net, net.dense(net.op((n, 16), f"{mixed}[b // 8, a, b % 8]"), 16), constants=constants)
    assert len(calls(module)) == 5
    assert all(shape.count(n) == 1 for shape in stored(module))


@machines
@pytest.mark.parametrize("units", [8, 100])
def test_a_symbolic_batch_and_a_deep_fold_with_ragged_panels(hardware, units):
    net = Net()
    y = net.dense(net.input("n", 96), units)
    y = net.dense(net.map(f"T.Select({y}[] > 0.0, {y}[], {y}[] * {net.weights(units)}[b])", y), 24)
    assert "w1_packed" in str(fused(net, net.softmax(y), hardware=hardware))


def test_a_symbolic_batch_of_images():
    net = Net()
    x = net.pool(net.conv(net.input("n", 3, 12, 9), 16, 3))
    mean = net.op(("n", 16), f"@ + {x}[a, b, r, s]", net.shape(x)[2:])
    assert ("n", 16, 12, 9) not in stored(fused(net, net.dense(mean, 10)))


@machines
@pytest.mark.parametrize(("activations", "depth"), [("uint8", 24), ("int8", 24), ("uint8", 7)])
def test_quantized_layers_are_exact(hardware, activations, depth):
    net = Net()
    x, w = net.input(21, depth, dtype=activations), net.weights(40, depth, dtype="int8")
    product = f'@ + T.Cast("int32", {x}[a, r]) * T.Cast("int32", {w}[b, r])'
    y = net.op((21, 40), product, (depth,), dtype="int32")
    module = fused(net, net.map(f"T.min(T.max({y}[] >> 9, -128), 127)", y, "int8"), hardware=hardware)
    assert len(calls(module)) == 1


@pytest.mark.parametrize(("size", "step"), [(3, 2), (4, 3)])
def test_a_transposed_convolution_skips_its_zeros_but_not_their_nans(size, step):
    net = Net()
    y = net.conv(net.spread(net.input(2, 4, 5, 4), step), 16, size, relu=False)
    assert all(max(shape[1:]) <= 8 for shape in stored(fused(net, y))[:1])
    arrays = net.arrays()
    constants = {name: it for name, it in arrays.items() if name.startswith("w")}
    next(iter(constants.values()))[3, 1, 0, 1] = np.inf
    want = tirc.compile(net.text(y), opt=0)(*arrays.values())
    assert np.isnan(want).any()
    got = tirc.compile(net.text(y), constants=constants)(arrays["x0"])
    np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def test_an_integer_still_wraps_where_it_was_stored():
    net = Net()
    x = net.input(8)
    big = net.op((8,), 'T.Cast("int32", a) * 1000000000', dtype="int32")
    fused(net, net.map(f"T.Select({big}[] < 0, {x}[], 0.0)", x), strict_float=True)


def test_a_narrow_store_still_rounds():
    net = Net()
    x = net.input(64)
    half = net.map(f"{x}[] * 3.0", x, "float16")
    assert len(calls(fused(net, net.map(f"{half}[] - {x}[]", x), strict_float=True))) == 1


def test_a_call_does_not_move_past_one_that_overwrites_its_input():
    net = Net()
    x = net.map(f"{(first := net.input(8))}[] + 1.0", first)
    before = net.map(f"{x}[] * 2.0", x)
    net.lines.append(
        f'again = R.call_tir_inplace(cls.clear, ({x},), out_ty=R.Tensor((8,), "float32"), inplace_indices=[0])'
    )
    result = net.map(f"{before}[] + {first}[]", x)
    clear = """
    @T.prim_func(private=True)
    def clear(A: T.Buffer((8,), "float32")):
        for i in range(8):
            A[i] = 0.0"""
    fused(net, None, text=net.text(f"({result}, again)", clear), strict_float=True)


def test_an_index_that_is_checked_fails_even_if_its_element_is_never_read():
    net = Net()
    x, at = net.input(8), net.input(4, dtype="int32")
    taken = net.op((4,), f"{x}[{at}[a]]")
    model = tirc.compile(net.text(net.op((2,), f"{taken}[a]")))
    with pytest.raises(tirc.TircError, match="out of bounds"):
        model(np.zeros(8, np.float32), np.array([0, 1, 2, 8], np.int32))


def test_a_result_that_is_also_read_keeps_its_layout():
    net = Net()
    x = net.conv(net.input(1, 3, 6, 5), 16, 3)
    assert (1, 16, 6, 5) in stored(fused(net, f"({x}, {net.conv(x, 8, 3)})"))


def test_equal_layers_compile_once_and_their_weights_are_packed_at_load():
    net = Net()
    x = net.input(16, 32)
    for _ in range(6):
        x = net.softmax(net.dense(x, 32))
    arrays = net.arrays()
    constants = {name: it for name, it in arrays.items() if name.startswith("w")}
    lowered = tirc.lower(net.text(x), opt=2, constants=constants)
    assert len(lowered.functions) <= 4
    assert "cls.pack" not in repr(lowered.main())
    want = tirc.compile(net.text(x), opt=0)(*arrays.values())
    np.testing.assert_allclose(tirc.compile(net.text(x), constants=constants)(arrays["x0"]), want, 1e-5)


def test_a_kernel_that_the_schedule_touches_is_left_alone():
    net = Net()
    x = net.input(16)
    y = net.map(f"{net.map(f'{x}[] + 1.0', x)}[] * 2.0", x)
    schedule = 'sch.work_on("kt1")\nsch.split(sch.get_loops("t1")[0], [None, 4])'
    assert "kt1" in tirc.lower(net.text(y), opt=2, schedule=schedule).by_name
    assert "kt1" not in tirc.lower(net.text(y), opt=2).by_name


def test_a_mean_does_not_choose_among_the_parts_of_a_concatenation():
    net = Net()
    x = net.input(1, 4, 6, 7)
    joined = net.concat(net.conv(x, 8), net.conv(x, 16))
    module = fused(net, net.op((1, 20), f"@ + {joined}[a, b, r, s]", (6, 7)))
    assert "if_then_else" not in str(module)


def test_every_convolution_between_shuffles_of_channels_has_packed_weights():
    net, half = Net(), (1, 5, 4, 5)
    x = net.input(1, 10, 4, 5)
    for _ in range(2):
        changed = net.conv(net.op(half, f"{x}[a, b + 5, c, d]"), 5)
        joined = net.concat(net.op(half, f"{x}[a, b, c, d]"), changed)
        x = net.op((1, 10, 4, 5), f"{joined}[a, b % 2 * 5 + b // 2, c, d]")
    assert str(fused(net, net.conv(x, 16))).count("pragma_streamed") == 3


def test_the_rows_of_an_input_are_not_fetched_ahead_as_those_of_a_panel_are():
    """With an instruction for each cache line of a row of unknown length, this would not compile."""
    net = Net()
    x, w = net.input(3, 16, "n"), net.weights(17, 16)
    y = net.op((3, 17, "n"), f"@ + {w}[b, r] * {x}[a, r, c]", (16,))
    arrays = net.arrays(n=9)
    model = tirc.compile(net.text(y), constants={w: arrays[w]})
    np.testing.assert_allclose(model(arrays[x]), arrays[w] @ arrays[x], atol=1e-5)
