"""The header, as C and C++ compilers see it, and what a model's C function takes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tirc
from tests.library.support import STRICT, build, built, call, formals, run_c, shell, undefined
from tests.support import kernel
from tirc.errors import TircError

EXAMPLES = Path(__file__).parents[2] / "examples"

AWKWARD = """
int = TypeVar("int")
@T.prim_func
def main(
    float: T.Buffer((int, 2), "float16"),
    new: T.Buffer((4,), "boolx2"),
    größe: T.Buffer((), "bfloat16"),
    重み: T.Buffer((int, 3), "int8", strides=(8, 1), offset_factor=1),
    arena: T.handle,
    I: T.float64,
    _Bool: T.bool,
    IT_OK: T.int8,
    size_t: T.uint64,
    it_run: T.float16,
) -> T.float32:
    assert I > 0, "*/ ??/ /* \\\\\\n\\u202e"
    T.call_extern("void", "npu.copy", float.access_ptr("r"), new.access_ptr("w"), "text", it_run)
    T.call_extern("void", "template", arena, _Bool, IT_OK, T.reinterpret("handle", size_t))
    T.call_extern("void", "a \\"b\\" */")
    T.call_extern("void", "twice", 1)
    T.call_extern("void", "twice", 1.5)
    return T.call_pure_extern("float32", "expf", T.float32(1))
"""


@pytest.mark.parametrize("command", [("cc", "-std=c99"), ("cc", "-std=gnu17", "-ffreestanding"), ("c++", "-std=c++11", "-xc++")], ids=" ".join)  # fmt: skip
def test_any_name_and_any_text_give_a_valid_header(tmp_path, command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    header = built(tmp_path, AWKWARD)
    includes = "".join(f"#include {it}\n" for it in ("<complex.h>", "<math.h>", '"it.h"', '"it.h"'))
    (tmp_path / "use.c").write_text(includes)
    shell(*command, *STRICT, "-Wshadow", "-c", "use.c", folder=tmp_path)
    assert "void tirc_template(void *, bool, int8_t, void *)" in header
    assert len(set(formals(tmp_path, "it_run"))) == 14
    assert "called 重み in the program" in header and "with strides [8, 1]" in header
    assert undefined(tmp_path, "it.o") == {"npu.copy", "template", "*/", "twice", "expf"}


def test_an_extern_kernel_is_declared_and_left_to_the_linker(tmp_path):
    header = built(tmp_path, (EXAMPLES / "offload.tir").read_text(), "--threads", 1)
    assert "int32_t npu_prefix_sum(const int8_t *, int32_t *, int32_t);" in header
    assert undefined(tmp_path, "it.o") == {"npu_prefix_sum"}


@pytest.mark.parametrize(("name", "words"), [("it_run", "--name"), ("llvm.trap", "rename the kernel")])
def test_an_extern_kernel_cannot_take_a_reserved_name(tmp_path, name, words):
    with pytest.raises(TircError, match=words):
        tirc.build(kernel("A: 1", f'T.call_extern("void", "{name}")'), tmp_path / "it.o")


def test_two_libraries_link_into_one_program(tmp_path):
    for name, step in ("main", 1), ("2-exp", 10):
        text = kernel("A: 100000", f"for i in T.parallel(100000):\n    A[i] += {step}")
        tirc.build(text, tmp_path / f"lib{name}.a", threads=2)
    source = """
    #include <stdio.h>
    #include "libmain.h"
    #include "lib2-exp.h"
    static int32_t a[MAIN_A_COUNT];
    int main(void) { return main_run(a, NULL, 0) || v2_exp_run(a, NULL, 0) || printf("%d", a[99999]) < 0; }
    """
    assert run_c(tmp_path, source, "-L.", "-lmain", "-l2-exp") == b"11"


def test_the_example_runs(tmp_path):
    build(EXAMPLES / "residual.tir", "--threads", 1, "-o", tmp_path / "libresidual.a", "--header", tmp_path / "residual.h")  # fmt: skip
    assert run_c(tmp_path, (EXAMPLES / "residual.c").read_text(), "libresidual.a") == b"-2 0 10 20\n"


MODEL = """
n = TypeVar("n")
k = TypeVar("k")
m = TypeVar("m")
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def square(W: T.Buffer((n,), "int32"), Y: T.Buffer((n,), "int32")):
        for i in range(n):
            Y[i] = W[i] * W[i]

    @T.prim_func(private=True)
    def outer(X: T.Buffer((n,), "int32"), W: T.Buffer((m,), "int32"), Y: T.Buffer((n, m), "int32")):
        for i, j in T.grid(n, m):
            Y[i, j] = X[i] * W[j]

    @R.function
    def main(x: R.Tensor((n,), "int32"), w: R.Tensor((m,), "int32"), flag: R.Tensor((), "bool")):
        cls = Module
        squared = R.call_tir(cls.square, (w,), R.Tensor((m,), "int32"))
        y = R.call_tir(cls.outer, (x, squared), R.Tensor((n, m), "int32"))
        if flag:
            either = x
        else:
            either = squared
        named = R.match_cast(either, R.Tensor((k,), "int32"))
        return (y, named, R.shape_of(y))
"""


@pytest.mark.parametrize(("target", "assembled"), [("host", False), ("aarch64", False), ("host", True)])
def test_a_model_holds_its_folded_constants(tmp_path, target, assembled):
    x, w = np.arange(5, dtype="int32"), np.array([1234, 7, -3], "int32")
    np.savez(tmp_path / "w.npz", w=w)
    header = built(tmp_path, MODEL, "--constants", tmp_path / "w.npz", target=target)
    if assembled:
        tirc.build(MODEL, tmp_path / "it.s", constants={"w": w})
        shell("cc", "-c", "it.s", folder=tmp_path)
    assert formals(tmp_path, "it_run") == ["x", "flag", "out0", "out1", "sizes", "n", "arena", "arena_bytes"]
    assert "int32[n, 3]" in header and "Part 2 of the result is the shape [n, 3]." in header
    code = (tmp_path / "it.o").read_bytes()
    assert (w * w).tobytes() in code and w.tobytes() not in code
    results = {"out0": np.zeros((5, 3), "int32"), "out1": np.zeros(5, "int32"), "sizes": np.zeros(1, "int64")}
    message, after = call(tmp_path, {"x": x, "flag": np.array(False), "n": 5, **results}, target=target)
    assert message == "success" and (after["out0"] == np.outer(x, w * w)).all()
    assert after["out1"][: after["sizes"][0]].tolist() == (w * w).tolist()
