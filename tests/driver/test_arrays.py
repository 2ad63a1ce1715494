import os

import ml_dtypes
import numpy as np
import pytest

from tirc.driver.arrays import differences, load_array, load_arrays, save_arrays
from tirc.errors import TircError


def compare(got, want, rtol=None, atol=None):
    return "\n".join(map(str, differences({"A": got}, {"A": want}, {}, rtol, atol)))


def test_any_name_and_type_is_saved_at_exactly_the_path(tmp_path):
    arrays = {
        "file": np.arange(6).reshape(2, 3).T,
        "allow_pickle": np.array(True),
        "half": np.array([1.5, -2], ml_dtypes.bfloat16),
        "empty": np.empty((0, 2), np.float32),
    }
    path = str(tmp_path / "out")
    save_arrays(path, arrays)
    assert os.listdir(tmp_path) == ["out"]
    assert differences(load_arrays(path), arrays, {}, 0, 0) == []
    with np.load(path) as saved:
        assert list(saved) == list(arrays) and (saved["file"] == arrays["file"]).all()


def test_arrays_load_in_native_order(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6, dtype=">i4").reshape(2, 3).T)
    array = load_array(str(tmp_path / "a.npy"))
    assert array.dtype == np.int32 and array.flags.c_contiguous and array.flags.writeable
    assert array.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", A=np.array([{}], object))
    with pytest.raises(TircError, match="pickled"):
        load_arrays(str(tmp_path / "a.npz"))


def test_a_damaged_archive_is_a_diagnostic(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, A=np.arange(100))
    whole = path.read_bytes()
    for damaged in (b"", b"text", whole[:-30], whole[:80] + b"\xff" * 20 + whole[100:]):
        path.write_bytes(damaged)
        with pytest.raises(TircError, match=r"not a valid \.npz"):
            load_arrays(str(path))


def test_the_first_differing_element_is_shown():
    said = compare(np.float32([[1, 2], [3.5, 6]]), np.float32([[1, 2], [3, 4]]))
    assert "A[1, 0] is 3.5, but 3.0 is expected" in said and "2 of 4, by up to 2" in said


def test_tolerances_apply_to_floats_only():
    assert compare(np.float32([1.00001]), np.float32([1])) == ""
    assert compare(np.float32([1.00001]), np.float32([1]), rtol=0, atol=0) != ""
    assert compare(np.int64([2**60 + 1]), np.int64([2**60]), rtol=1, atol=1) != ""


def test_nan_and_infinity_match_only_themselves():
    values = [np.nan, np.inf, -np.inf, 1]
    for i, got in enumerate(values):
        for j, want in enumerate(values):
            assert (compare(np.array(got, np.float32), np.array(want, np.float32)) == "") == (i == j)


def test_shapes_types_and_names_must_match():
    assert "float32[2], but float32[1]" in compare(np.zeros(2, np.float32), np.zeros(1, np.float32))
    assert "float32[1], but float64[1]" in compare(np.zeros(1, np.float32), np.zeros(1))
    (error,) = differences({"out": np.zeros(1)}, {"outs": np.zeros(1)}, {}, None, None)
    assert error.hint == "did you mean out?"
