from itertools import product

import numpy as np
import pytest

from tests.graphs.support import X, assert_same, forms, module, planned

FLAGS = ", ".join(f'f{n}: R.Tensor((), "bool")' for n in range(3))


def chain(count, size=16):
    tensor = f'R.Tensor(({size},), "int32")'
    layers = [
        f"if f{n % 3}:\n    x{n + 1} = R.call_tir(cls.{('flip', 'bump')[n % 2]}, (x{n},), {tensor})\nelse:\n    x{n + 1} = x{n}"
        for n in range(count)
    ]
    last = f"y = R.call_tir(cls.flip, (x{count},), {tensor})\nreturn y"
    return module("\n".join([*layers, last]), f"x0: {tensor}, {FLAGS}")


def assert_every_path_agrees(program):
    models = list(forms(program))
    for flags in product((False, True), repeat=3):
        first, *others = (model(X, *map(np.array, flags)) for model in models)
        for other in others:
            assert_same(first, other)


def test_a_long_chain_needs_two_tensors():
    assert planned(chain(40))[1]["global"].bytes == 2 * 64


def test_one_skipped_layer_copies_nothing():
    assert "copy1" not in planned(chain(1))[0].by_name
    assert "copy1" in planned(chain(2))[0].by_name


@pytest.mark.parametrize("size", [16, "n"])
def test_every_path_keeps_its_result(size):
    assert_every_path_agrees(chain(5, size))


def test_planned_text_is_planned_again_as_it_is():
    text = str(planned(chain(5))[0])
    assert str(planned(text)[0]) == text


def test_tuples_are_copied_item_by_item():
    layers = "".join(
        f"if f{n % 3}:\n    t{n + 1} = R.call_tir(cls.pair, (t{n}[1],), [V), V)])\nelse:\n    t{n + 1} = t{n}\n"
        for n in range(4)
    ).replace("V)", 'R.Tensor((16,), "int32")')
    body = f"t0 = (x, x)\n{layers}y = R.call_tir(cls.add, (t4[0], t4[1]), V)\nreturn y"
    assert_every_path_agrees(module(body, f'x: R.Tensor((16,), "int32"), {FLAGS}'))


def test_a_tensor_that_is_written_later_is_not_copied():
    body = """
        a = R.call_tir(cls.bump, (x,), V)
        if f0:
            b = R.call_tir(cls.flip, (a,), V)
        else:
            b = a
        if f1:
            c = R.call_tir(cls.bump, (b,), V)
        else:
            c = b
        cls.negate(a)
        y = R.call_tir(cls.add, (a, c), V)
        return y
    """
    assert_every_path_agrees(module(body, f'x: R.Tensor((16,), "int32"), {FLAGS}', pure=False))
