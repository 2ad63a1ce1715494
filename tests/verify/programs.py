"""Programs for the tests of verification."""

from tests.support import kernel


def elementwise(value, dtype="float32", count=16):
    params = ", ".join(f"{name}: {count} {dtype}" for name in "XYZ")
    return kernel(params, f"for i in range({count}):\n    Z[i] = {value}")


def row_sums(terms, rows=4, *, then="S[i]", term="X[i, vk]", dtype="float32", out=None, order="k", op="+"):
    """Sums over a declared axis, and then an elementwise stage. `order` gives the axis from the loop."""
    return kernel(
        f"X: {rows}x{terms} {dtype}, W: {terms} {dtype}, Y: {rows} {out or dtype}",
        f"""
        S = T.alloc_buffer(({rows},), "{dtype}")
        for i in range({rows}):
            S[i] = {int(op == "*")}
            for k in range({terms}):
                with T.sblock("sum"):
                    vk = T.axis.reduce({terms}, {order})
                    S[i] = S[i] {op} {term}
        for i in range({rows}):
            Y[i] = {then}
        """,
    )


def with_init(terms, rows=2):
    return kernel(
        f"X: {rows}x{terms} float32, Y: {rows} float32",
        f"""
        S = T.alloc_buffer(({rows},))
        for i, k in T.grid({rows}, {terms}):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    S[vi] = 0.0
                S[vi] = S[vi] + X[vi, vk]
        for i in range({rows}):
            Y[i] = S[i]
        """,
    )


COLLATZ = kernel(
    "X: 4, Y: 4",
    """
    for i in range(4):
        Y[i] = X[i]
        while Y[i] != 1:
            Y[i] = T.if_then_else(Y[i] % 2 == 0, Y[i] // 2, 3 * Y[i] + 1)
    """,
)

NETWORK = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def dense(x: T.Buffer((4, 12)), w: T.Buffer((12, 12)), y: T.Buffer((4, 12))):
        for i, j, k in T.grid(4, 12, 12):
            with T.sblock("dense"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    y[vi, vj] = 0.0
                y[vi, vj] = y[vi, vj] + x[vi, vk] * w[vk, vj]

    @T.prim_func(private=True)
    def relu(x: T.Buffer((4, 12), "float32"), y: T.Buffer((4, 12), "float32")):
        for i, j in T.grid(4, 12):
            y[i, j] = T.max(x[i, j], 0.0)

    @T.prim_func(private=True)
    def grow(x: T.Buffer((4, 12), "float32"), y: T.Buffer((4, 12), "float32")):
        for i, j in T.grid(4, 12):
            y[i, j] = T.exp(x[i, j] * 0.125) + x[i, j]

    @R.function
    def main(x: R.Tensor((4, 12), "float32"), w: R.Tensor((12, 12), "float32")):
        cls = Module
        with R.dataflow():
            a = R.call_tir(cls.dense, (x, w), out_ty=R.Tensor((4, 12), "float32"))
            b = R.call_tir(cls.relu, (a,), out_ty=R.Tensor((4, 12), "float32"))
            c = R.call_tir(cls.grow, (b,), out_ty=R.Tensor((4, 12), "float32"))
            d = R.call_tir(cls.dense, (c, w), out_ty=R.Tensor((4, 12), "float32"))
            R.output(d)
        return d
"""
