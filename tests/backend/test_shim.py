"""Calling the user's kernels: from the interpreter, and through the entry that native code uses."""

import ctypes
import shutil
import struct
import subprocess
from textwrap import dedent, indent

import numpy as np
import pytest

from tirc.backend.interpreter import Interpreter
from tirc.backend.shim import Externs
from tirc.errors import TircError
from tirc.syntax import parse

KERNELS = """
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
double mix(int8_t a, uint16_t b, int64_t c, float d, double e, _Bool f, const char *s) {
  return a + b + c + d + e + f + strlen(s);
}
int8_t narrow(int x) { return x; }
#ifdef __FLT16_MAX__
_Float16 halve(_Float16 x) { return x / 2; }
#endif
float *second(float *p) { return p + 1; }
void put(float *p, int at) { p[at] = 9; }
void fail(void) { abort(); }
void quit(void) { exit(0); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "kernels.c").write_text(KERNELS)
    subprocess.run(["cc", "-shared", "-fPIC", "kernels.c", "-o", "kernels.so"], cwd=folder, check=True)
    return folder / "kernels.so"


def program(body):
    return parse(f'@T.prim_func\ndef main(A: T.Buffer((8,), "float32")):\n{indent(dedent(body), "    ")}')


def run(body, externs):
    kernel, a = Interpreter(program(body), externs=externs), np.arange(8, dtype=np.float32)
    return externs.isolated(lambda: (kernel(a), a.tolist())[1])


def failure(body, externs):
    with pytest.raises(TircError) as caught:
        run(body, externs)
    return caught.value.diagnostic


class TestNativeKernels:
    def test_scalars_strings_and_pointers_pass_by_the_c_abi(self, library):
        body = """
        A[0] = T.call_extern("float64", "mix", T.int8(-1), T.uint16(65535), T.int64(-65000), 0.5, T.float64(0.25), T.bool(True), "né")
        A[1] = T.call_extern("int8", "narrow", 200)
        p: T.handle = T.call_extern("handle", "second", A.access_ptr("r", offset=5))
        V = T.decl_buffer((1,), "float32", data=p)
        A[2] = V[0]
        """
        assert run(body, Externs(library))[:3] == [538.75, -56, 6]
        assert run(body, Externs(library, check=True))[:3] == [538.75, -56, 6]

    def test_float16(self, library):
        if not hasattr(ctypes.CDLL(library), "halve"):
            pytest.skip("the C compiler has no _Float16")
        assert run('A[0] = T.call_extern("float16", "halve", T.float16(-3))', Externs(library))[0] == -1.5

    @pytest.mark.usefixtures("library")
    def test_c_files_are_built_together(self, tmp_path):
        (tmp_path / "a.c").write_text("int base(void); int more(void) { return base() + 1; }")
        (tmp_path / "b.c").write_text("int base(void) { return 41; }")
        assert (
            run('A[0] = T.call_extern("int32", "more")', Externs([tmp_path / "a.c", str(tmp_path / "b.c")]))[
                0
            ]
            == 42
        )
        (tmp_path / "b.c").write_text("int base(void) { return undeclared; }")
        with pytest.raises(TircError, match=r"(?s)cannot build.*undeclared"):
            Externs(tmp_path / "b.c")

    @pytest.mark.parametrize(
        ("name", "event"), [("fail", "crashed: Abort"), ("quit", "ended the process with status 0")]
    )
    def test_a_crash_is_reported_by_name(self, library, name, event):
        error = failure(
            f'T.call_extern("void", "put", A.data, 0)\nT.call_extern("void", "{name}")', Externs(library)
        )
        assert error.message.startswith(f"{name} {event}")
        assert error.span.line == 4


class TestResolution:
    @pytest.mark.parametrize("name", ["getpid", "strlen", "abort", "Py_IsInitialized"])
    def test_neither_the_process_nor_a_dependency_offers_symbols(self, library, name):
        with pytest.raises(TircError, match=f"no library defines {name}"):
            Interpreter(program(f'T.call_extern("int32", "{name}")'), externs=Externs(library))

    def test_a_python_file_offers_what_it_defines(self, tmp_path):
        (tmp_path / "npu.py").write_text(
            "from os import getpid\nimport numpy as np\nnegate = np.negative\ndef seven():\n    return 7\n"
        )
        externs = Externs(tmp_path / "npu.py")
        assert (
            run('A[0] = T.call_extern("int32", "negate", T.call_extern("int32", "seven"))', externs)[0] == -7
        )
        assert failure('T.call_extern("int32", "getpid")', externs).message == "no library defines getpid"
        assert failure('T.call_extern("int32", "sevem")', externs).hint == "did you mean seven?"

    def test_math_needs_no_library_but_the_first_library_wins(self):
        body = 'A[0] = T.call_pure_extern("float32", "sqrtf", A[4])'
        assert run(body, Externs())[0] == 2
        assert run(body, Externs([{"sqrtf": lambda x: 5}, {"sqrtf": lambda x: 6}]))[0] == 5
        assert "sqrtf for float32" in failure(body.replace("sqrtf", "sqrt"), Externs()).hint

    @pytest.mark.parametrize(
        ("name", "text", "message"),
        [
            ("k.so", None, "no such file"),
            ("k.so", "text", "cannot load"),
            ("k.py", "def (", "SyntaxError"),
            ("k.py", "1 / 0", "raised here"),
        ],
    )
    def test_a_library_that_does_not_load(self, tmp_path, name, text, message):
        if text is not None:
            (tmp_path / name).write_text(text)
        with pytest.raises(TircError, match=message):
            Externs(tmp_path / name)


class TestPythonKernels:
    def test_pointers_become_views(self):
        seen = []
        body = """
        p: T.handle = T.address_of(A[5])
        T.call_extern("int32", "f", A.access_ptr("r", offset=1, extent=2), A.access_ptr("w", offset=6, extent=100), p, "s", 1.5)
        """
        run(body, Externs({"f": lambda *args: seen.extend(args)}))
        assert [(view.tolist(), view.flags.writeable) for view in seen[:3]] == [
            ([1, 2], False),
            ([6, 7], True),
            ([5, 6, 7], True),
        ]
        assert seen[3:] == ["s", 1.5]

    def test_an_exception_is_reported_at_the_call(self):
        def overwrite(view):
            view[0] = 1

        error = failure('T.call_extern("int32", "f", A.access_ptr("r"))', Externs({"f": overwrite}))
        assert error.message.startswith("f raised ValueError")
        assert (error.span.line, error.notes[0].span.text) == (3, "view[0] = 1")

    @pytest.mark.parametrize("result", [1.5, 2**31, "1"])
    def test_a_result_of_another_type(self, result):
        assert (
            "must return a value of int32"
            in failure('T.call_extern("int32", "f")', Externs({"f": lambda: result})).message
        )


class TestWatching:
    def test_tracing(self):
        lines = []
        run(
            'T.call_extern("int32", "f", A.access_ptr("rw", offset=2, extent=99), T.address_of(A[1]), 0.1, "s")',
            Externs({"f": lambda *args: 0}, trace=lines.append),
        )
        assert [line.partition(":3:5: ")[2] for line in lines] == ["f(A[2:8] rw, &A[1], 0.1, 's')"]

    @pytest.mark.parametrize(
        ("mode", "at", "element"), [("w", 2, 4), ("w", -1, 1), ("rw", 7, 9), ("r", 0, 2)]
    )
    def test_a_write_outside_the_promise(self, library, mode, at, element):
        error = failure(
            f'T.call_extern("void", "put", A.access_ptr("{mode}", offset=2, extent=2), {at})',
            Externs(library, check=True),
        )
        assert error.message == f"put wrote A[{element}], but its access pointer promised A[2:4] {mode}"

    def test_promised_writes_arrive(self, library):
        body = """
        T.call_extern("void", "put", A.access_ptr("w", offset=2, extent=2), 1)
        T.call_extern("void", "put", T.address_of(A[2]), -2)
        """
        assert run(body, Externs(library, check=True)) == [9, 1, 2, 9, 4, 5, 6, 7]


class TestFromNativeCode:
    def site(self, body, externs):
        return externs.bind(program(body).entry().body[0].value)

    def test_a_native_kernel_is_called_directly_unless_watched(self, library):
        body = 'T.call_extern("int8", "narrow", 1)'
        site = self.site(body, Externs(library))
        assert site.direct
        assert ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int)(site.address)(255) == -1
        assert not self.site(body, Externs(library, trace=print)).direct

    def test_a_frame_carries_arguments_result_and_failure(self):
        site = self.site(
            'T.call_extern("float32", "f", T.int8(0), A.access_ptr("r"))',
            Externs({"f": lambda at, view: view[at]}),
        )
        a = np.arange(8, dtype=np.float32)
        enter = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(site.address)
        frame = ctypes.create_string_buffer(site.slots * 8)
        struct.pack_into("8xb7xQqQQ", frame, 0, -1, a.ctypes.data + 8, 12, a.ctypes.data, a.ctypes.data + 32)
        assert (enter(frame), struct.unpack_from("f", frame)) == (0, (4.0,))
        frame[8] = 3
        assert enter(frame) == 1
        assert "f raised IndexError" in str(site.failure)
