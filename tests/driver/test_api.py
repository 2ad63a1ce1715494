from pathlib import Path

import numpy as np
import pytest

import tirc

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO = """
@T.prim_func
def main(A: T.Buffer((2,), "int32")):
    T.call_extern("int32", "absent", A.data)

@T.prim_func
def fill(A: T.Buffer((2,), "int32"), value: T.int32):
    for i in range(2):
        A[i] = value
"""


@pytest.mark.parametrize(
    "options", [{}, {"opt": 0, "threads": 1}, {"unchecked": True, "strict_float": True}, {"interpret": True}]
)
def test_a_kernel_writes_its_arrays_in_place(options):
    x, y = np.random.default_rng(0).random((66, 66), np.float32), np.empty((64, 64), np.float32)
    tirc.compile(EXAMPLES / "blur.tir", **options)(x, y)
    np.testing.assert_allclose(y, np.lib.stride_tricks.sliding_window_view(x, (3, 3)).mean((2, 3)), rtol=1e-5)


def test_paths_text_and_modules_are_the_same_program():
    path = EXAMPLES / "softmax.tir"
    assert str(tirc.lower(path)) == str(tirc.lower(path.read_text())) == str(tirc.lower(tirc.parse(path)))
    assert isinstance(tirc.lower(path), tirc.Module)


def test_only_the_chosen_function_is_compiled():
    array = np.zeros(2, np.int32)
    tirc.compile(TWO, func="fill")(array, 7)
    assert array.tolist() == [7, 7]
    assert [func.name for func in tirc.lower(TWO, func="fill").functions] == ["fill"]


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("examples/blur.tir", {}, r"pass Path\('examples/blur.tir'\)"),
        (Path("absent.tir"), {}, "absent.tir"),
        (b"bytes", {}, "give text"),
        (TWO, {}, "absent"),
        (TWO, {"func": "fil"}, "did you mean fill"),
        (TWO, {"opt": 3}, "opt cannot be 3"),
        (TWO, {"threads": 0}, "threads cannot be 0"),
        (TWO, {"func": "fill", "target": "z80"}, "z80"),
    ],
)
def test_wrong_requests_are_explained(source, options, said):
    with pytest.raises(tirc.TircError, match=said):
        tirc.compile(source, **options)


def test_the_package_lists_its_names():
    assert set(tirc.__all__) <= set(dir(tirc))
    assert not hasattr(tirc, "absent")
