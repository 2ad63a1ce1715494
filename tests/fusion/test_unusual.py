"""fuse-calls on formulas that look like ordinary layers, and are not. `fused` compares the results."""

from tests.fusion.networks import Net, fused
from tirc.passes.hardware import Hardware


def product(x, w):
    return f'T.Cast("int32", {x}[a, r]) * T.Cast("int32", {w}[b, r])'


def test_a_fold_whose_terms_look_at_its_total_keeps_its_order():
    net = Net()
    x, w = net.input(4, 3, 5, dtype="int32"), net.weights(16, 5, 3, dtype="int32")
    fused(net, net.op((4, 16), f"@ + (@ ^ {x}[a, s, r]) * {w}[b, r, s]", (5, 3), "1", "int32"))


def test_a_wide_constant_beside_narrow_products_keeps_its_type():
    net = Net()
    x, w = net.input(5, 8, dtype="int8"), net.weights(16, 8, dtype="int8")
    step = f"@ + {net.weights(16, 8, dtype='int32')}[b, r] + {product(x, w)}"
    fused(net, net.op((5, 16), step, (8,), dtype="int32"), hardware=Hardware(features=frozenset({"avx2"})))


def test_a_guard_against_an_empty_fold_stays():
    net = Net()
    x = net.input("n", 16)
    total = net.op((16,), f"@ + {x}[r, a]", ("n",))
    fused(net, net.map(f'T.if_then_else(n > 0, {total}[] / T.Cast("float32", n) + {x}[0, a], 0.0)', total))


def test_an_epilogue_may_look_its_total_up_in_a_table_of_constants():
    net = Net()
    x, w, table = net.input(5, 8, dtype="int8"), net.weights(16, 8, dtype="int8"), net.weights(16, 8)
    y = net.op((5, 16), f"@ + {product(x, w)}", (8,), dtype="int32")
    fused(net, net.map(f"{table}[b, T.min(T.max({y}[] >> 12, 0), 7)]", y))


def test_a_tensor_that_a_narrow_index_reads_is_not_cut_into_tiles():
    net = Net()
    x, w = net.conv(net.input(1, 2, 75, 6), 48), net.weights(8, 48)
    fused(net, net.op((1, 8, 75, 6), f'@ + {x}[a, r, T.Cast("int16", c), d] * {w}[b, r]', (48,)))


def test_a_constant_that_may_be_empty_is_not_packed():
    net = Net()
    x, w = net.input("n", 8), net.weights("n", 16, 8)
    fused(net, net.op(("n", 16), f"@ + {x}[a, r] * {w}[0, b, r]", (8,)))


def test_the_zeros_of_a_transposed_convolution_are_summed_ahead_only_from_constants():
    net = Net()
    x, scale, w = net.input("n", 4, 5), net.input("n"), net.weights(16, 4, 4)
    spread = net.op(("n", 4, 9), f"T.if_then_else(c % 2 == 0, {x}[a, b, c // 2], 0.0)")
    fused(net, net.op(("n", 16, 6), f"@ + {spread}[a, r, c + s] * {w}[b, r, s] * {scale}[0]", (4, 4)))


def test_a_panel_may_be_so_narrow_that_the_lanes_lie_along_the_fold():
    net = Net()
    x, w = net.input(12, 12, 64, dtype="int16"), net.weights(12, 4, 64, dtype="int32")
    y = net.op((12, 4, 12), f'@ + T.Cast("int32", {x}[c, a, r]) * {w}[c, b, r]', (64,), dtype="int32")
    flipped = net.op((12, 4, 12), f"{y}[a, b, T.min(c * 3, 11)]", dtype="int64")
    fused(net, flipped, hardware=Hardware(16, 32, 1 << 10, 64 << 10))
