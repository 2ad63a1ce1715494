"""Small programs for the tests of the text."""

from textwrap import dedent, indent

SIGNATURE = (
    'A: T.Buffer((16,), "float32"), B: T.Buffer((16,), "int32"), M: T.Buffer((4, 4), "float32"), '
    "x: T.int32, y: T.float32, h: T.handle"
)


def program(body):
    """`body` in a function with the buffers A, B and M, the scalars x and y, and the pointer h."""
    return f"@T.prim_func(s_tir=True)\ndef main({SIGNATURE}):\n{indent(dedent(body).strip(), '    ')}\n"


COMMENTED = '''\
# Row sums. Größe: 4 × 8, 行ごとの和
import tvm
from tvm.script import tir as T  # the dialect

rows = TypeVar("rows")
@I.ir_module
class Sums:
    """One kernel."""
    # above the function
    @T.prim_func(s_tir=True)  # beside the decorator
    def main(X: T.Buffer((rows, 8), "float32"), Σ: T.Buffer((rows,), "float32")):  # beside the def
        """Adds up each row,
        in order."""
        # above the attributes
        T.func_attr({"note": "# not a comment"})
        # with T.sblock("root"):
        for i, k in T.grid(rows, 8):  # beside a loop
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                # above the reads
                T.reads(X[vi, vk])
                T.writes(Σ[vi])  # beside the writes
                with T.init():
                    Σ[vi] = T.float32(0.0)
                    # at the end of the init
                if X[vi, vk] > T.float32(0.0):
                    Σ[vi] = Σ[vi] + X[vi, vk]
                # above the else
                else:  # beside the else
                    Σ[vi] = Σ[vi] - X[vi, vk]
        # at the end of the function

    @T.prim_func(private=True, s_tir=True)
    def other():
        T.evaluate(0)  # nothing
# at the end of the file
'''  # noqa: RUF001
