"""Random networks on machines with tiny caches, where tiles, halos and ragged edges meet."""

import random

import pytest

from tests.fusion.networks import Net, fused
from tirc.passes.hardware import Hardware


def layer(net, rng, x, earlier):
    n, channels, height, width = shape = net.shape(x)
    alike = [it for it in earlier if net.shape(it)[2:] == shape[2:]]
    other, size = rng.choice(alike), rng.choice([1, 1, 3, 3, 5])
    groups = rng.choice([it for it in (1, 2, 4) if channels % it == 0])
    match rng.randrange(15):
        case 0 | 1 | 2:
            return net.conv(x, rng.choice([1, 4, 8, 12, 17, 32, 40]), size, rng.choice([1, 1, 2]))
        case 3 | 4:
            return net.conv(x, channels, size, rng.choice([1, 2]), channels, rng.random() < 0.7)
        case 5:
            return net.conv(x, groups * rng.choice([4, 8]), size, 1, groups)
        case 6:
            return net.pool(x, rng.choice([1, 2, 3]))
        case 7:
            return net.concat(*rng.sample([x, other], 2))
        case 8:
            return net.map(f"{x}[] + {other}[a, b % {net.shape(other)[1]}, c, d]", x)
        case 9:
            return net.op((n, channels, height * 2, width), f"{x}[a, b, c // 2, {width - 1} - d]")
        case 10:
            return net.op((n, channels, width, -(-height // 2)), f"{x}[a, b, d + {height // 2}, c]")
        case 11:
            return net.map(f"{x}[a, b % {groups} * {channels // groups} + b // {groups}, c, d]", x)
        case 12:
            mean = net.op((n, channels, 1, 1), f"@ + {x}[a, b, r, s] * 0.01", (height, width))
            return net.map(f"{x}[] * {net.conv(mean, channels)}[a, b, 0, 0]", x)
        case 13:
            return net.conv(net.spread(x, rng.choice([2, 2, 3])), rng.choice([3, 8, 20]), rng.randint(2, 4))
    return net.map(f'{net.pad(x, 1, "0.5")}[a, b, c + 2, d] + T.Cast("float32", c) * 0.125', x)


def check(seed):
    rng, net = random.Random(seed), Net()
    shape = rng.choice([1, 1, 2, "n"]), rng.choice([1, 3, 8]), rng.randint(1, 24), rng.randint(1, 12)
    tensors = [net.input(*shape)]
    for _ in range(rng.randint(2, 6)):
        tensors.append(layer(net, rng, tensors[-1], tensors))
    vector = rng.choice([16, 32, 64])
    hardware = Hardware(vector, rng.choice([16, 32]), 1 << 10, rng.choice([2, 8, 64]) << 10)
    results = {tensors[-1], *rng.sample(tensors[1:], rng.choice([0, 0, 1]))}
    result = f"({', '.join(sorted(results))},)"
    fused(net, result, hardware=hardware, constants=rng.random() < 0.85, strict_float=rng.random() < 0.6)


@pytest.mark.parametrize("seed", range(8))
def test_a_fused_network_gives_the_same_results(seed):
    check(seed)
