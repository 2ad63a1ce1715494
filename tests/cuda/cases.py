"""Small programs that each take one way through the lowering. They are both interpreted and run."""

from typing import NamedTuple

import numpy as np

from tests.cuda.support import gpu_kernel, written
from tests.support import arguments
from tirc.syntax import parse


class Case(NamedTuple):
    program: str
    barriers: int = 0
    #: Words of the lowered form, and of the remark that it is to get.
    has: str = ""
    remark: str | None = None
    sizes: dict | None = None


def case(params, body, *args, **fields):
    return Case(gpu_kernel(params, body), *args, **fields)


CASES = {
    "loops of different lengths": case(
        "A: 64, B: 128, C: 1",
        """
        S = T.alloc_shared((64,), "int32")
        for i in along_x(64):
            S[i] = A[i]
        C[0] = S[5]
        for j in along_x(128):
            B[j] = S[j // 2]
        """,
        1,
        "if tx < 64",
    ),
    "a thread reads only its own": case(
        "A: 32, B: 32",
        """
        for b in along_bx(1):
            L = T.alloc_local((32,), "int32")
            for i in along_x(32):
                L[i] = A[i] * 2
            for j in along_x(32):
                B[j] = L[j]
        """,
        has="L = T.alloc_local((1,)",
    ),
    "local memory that threads exchange": case(
        "A: 2x32, B: 2x32",
        """
        for r in along_y(2):
            L = T.alloc_local((32,), "int32")
            for i in along_x(32):
                L[i] = A[r, i]
            for j in along_x(32):
                B[r, j] = L[31 - j]
        """,
        1,
        "T.alloc_shared((64,)",
    ),
    "global memory within a block": case(
        "A: 4x16, B: 4x16",
        """
        for b in along_bx(4):
            for step in range(3):
                for i in along_x(16):
                    B[b, i] = A[b, (i + 1) % 16]
                for i in along_x(16):
                    A[b, i] = B[b, i] + step
        """,
        2,
    ),
    "a tile that virtual threads share": case(
        "A: 4x16, B: 16",
        """
        for b in along_bx(1):
            S = T.alloc_shared((16,), "int32")
            for v in along_v(2):
                for t in along_x(8):
                    total = T.alloc_local((1,), "int32")
                    total[0] = 0
                    for k in range(4):
                        for f in along_x(16):
                            S[f] = A[k, f]
                        total[0] = total[0] + S[15 - v * 8 - t]
                    B[v * 8 + t] = total[0]
        """,
        2,
        "total = T.alloc_local((2,)",
    ),
    "a copy that no thread loop covers": case(
        "A: 100, B: 32",
        """
        for b in along_bx(1):
            S = T.alloc_shared((100,), "int32")
            for t in along_x(32):
                for f in range(100):
                    S[f] = A[f]
                B[t] = S[A[t] % 100]
        """,
        1,
        "for f_round in range(4)",
    ),
    "a barrier under a guard of rows": case(
        "A: 3x8, B: 3x8",
        """
        for b in along_bx(1):
            S = T.alloc_shared((4, 8), "int32")
            for r in along_y(4):
                if r < 3 and A[r, 0] % 3 != 1:
                    first: T.let[T.int32] = A[r, 1]
                    for i in along_x(8):
                        S[r, i] = A[r, i]
                    for i in along_x(8):
                        B[r, i] = S[r, 7 - i] + first
        """,
        1,
        "taken",
    ),
    "a barrier in a loop whose length differs": case(
        "A: 4x8, B: 4x8",
        """
        for r in along_y(4):
            for step in range(r):
                for i in along_x(8):
                    B[r, i] = A[r, 7 - i]
                for i in along_x(8):
                    A[r, i] = B[r, i] + 1
        """,
        remark="would have to wait for each other",
    ),
    "threads that are not proved apart": case(
        "A: 32, H: 4",
        """
        for i in along_x(32):
            H[A[i] % 4] = H[A[i] % 4] + 1
        """,
        remark="loop i runs in order on one thread",
    ),
    "blocks that are not proved apart": case(
        "A: 8, H: 4x32",
        """
        for b in along_bx(8):
            for i in along_x(32):
                H[A[b] % 4, i] = b
        """,
        remark="loop b runs in order in one block",
    ),
    "blocks inside threads": case(
        "A: 8x3x5",
        """
        for i in along_x(8):
            for k in range(3):
                for b in along_by(5):
                    A[i, k, b] = i * 100 + k * 10 + b
        """,
        has='T.thread_binding(5, thread="blockIdx.y"',
    ),
    "a sum over several warps": case(
        "A: 3x500, B: 3",
        """
        for b in along_bx(3):
            for k in sum_range(6):
                for t in sum_x(96):
                    if k * 96 + t < 500:
                        if k == 0 and t == 0:
                            B[b] = 7
                        B[b] = B[b] + A[b, k * 96 + t]
        """,
        1,
        "tvm_warp_shuffle_down",
    ),
    "rows of a maximum, the last missing": case(
        "A: 7x8 float64, B: 7 float64",
        """
        for b in along_bx(2):
            for r in along_y(4):
                for t in sum_x(8):
                    if b * 4 + r < 7:
                        B[b * 4 + r] = T.max(B[b * 4 + r], A[b * 4 + r, t])
        """,
        has="1, 8, 32)",
    ),
    "a sum along y of some terms": case(
        "A: 5x6 int8, B: 6 int8",
        """
        for r in sum_y(5):
            for c in along_x(6):
                if A[r, c] % 2 == 0:
                    B[c] = B[c] + A[r, c]
        """,
        1,
        "has_terms",
    ),
    "an init that comes after some terms": case(
        "A: 32, B: 1",
        """
        for t in sum_x(32):
            if t == 5:
                B[0] = 0
            B[0] = B[0] + A[t]
        """,
        remark="loop t runs in order",
    ),
    "sizes that are found at the call": case(
        "A: nxm, B: n",
        """
        for b in along_bx(n):
            B[b] = 0
            for t in sum_x(m):
                B[b] = B[b] + A[b, t]
        """,
        1,
        "t_turn",
        sizes={"n": 3, "m": 300},
    ),
    "an empty grid": case(
        "A: n",
        """
        for i in T.parallel(n):
            A[i] = 1
        """,
        has='T.thread_binding(256, thread="threadIdx.x")',
        sizes={"n": 0},
    ),
    "a temporary whose size is found at the call": case(
        "A: 4xn, B: 4xn",
        """
        for t in along_x(4):
            row = T.alloc_local((n,), "int32")
            for i in range(n):
                row[i] = A[t, i]
            for i in range(n):
                B[t, i] = row[n - 1 - i]
        """,
        remark="row lies in global memory",
        sizes={"n": 9},
    ),
    "a loop that starts late, and continues": case(
        "A: 40",
        """
        for i in T.thread_binding(4, 36, thread="threadIdx.x"):
            if i % 3 == 0:
                continue
            A[i] = i
        """,
    ),
    "a host that decides by what kernels find": case(
        "A: 8 float32, rounds: 1, scale: T.float32",
        """
        rounds[0] = 0
        half: T.let[T.float32] = T.float32(0.5) + scale * T.float32(0.0)
        while T.fabs(A[0]) > T.float32(0.01):
            seen: T.let[T.float32] = A[1] * half
            for b in along_bx(8):
                A[b] = A[b] * half + T.Select(b > 1, seen, T.float32(0.0))
            rounds[0] = rounds[0] + 1
            if rounds[0] == 4:
                return
        A[0] = T.float32(9.0)
        """,
    ),
    "no thread loop at all": case(
        "A: 50, B: 50",
        """
        B[0] = A[0]
        for i in range(1, 50):
            B[i] = B[i - 1] + A[i]
        """,
        has='T.thread_binding(1, thread="threadIdx.x")',
    ),
    "barriers that the program has": case(
        "A: 2x3x16, B: 2x3x16",
        """
        for b in along_bx(2):
            S = T.alloc_shared((16,), "int32")
            own = T.alloc_local((1,), "int32")
            for c in along_by(3):
                for t in along_x(16):
                    own[0] = A[b, c, t]
                    S[t] = own[0]
                    barrier()
                    B[b, c, t] = S[15 - t] - own[0]
        """,
        1,
    ),
    "each kind of shuffle": case(
        "A: 2x32 int64, B: 4x2x32 int64",
        """
        for r in along_y(2):
            for t in along_x(32):
                B[0, r, t] = T.tvm_warp_shuffle(T.tvm_warp_activemask(), A[r, t] << 33, t * 3, 8, 32)
                B[1, r, t] = T.tvm_warp_shuffle_up(T.tvm_warp_activemask(), A[r, t], 3, 16, 32)
                B[2, r, t] = T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), A[r, t], 5, 32, 32)
                B[3, r, t] = T.tvm_warp_shuffle_xor(T.tvm_warp_activemask(), A[r, t], 6, 4, 32)
        """,
    ),
    "TVM's allreduce": case(
        "A: 2x96, B: 2x96",
        """
        for r in along_y(2):
            for t in along_x(96):
                best = T.alloc_local((1,), "int32")
                at = T.alloc_local((1,), "int32")
                with T.attr(T.comm_reducer(lambda i, x, j, y: (T.Select(x >= y, i, j), T.max(x, y)), [-1, -999]), "reduce_scope", 0):
                    T.tvm_thread_allreduce(T.uint32(2), t, A[r, t] % 9, T.bool(True), at[0], best[0], t)
                B[r, t] = best[0] * 100 + at[0]
        """,
        2,
    ),
    "vectors with masks, strides and odd starts": case(
        "A: 131 int16, B: 131 int16, C: 64 int16",
        """
        for t in along_x(17):
            for v in T.vectorized(8):
                if t * 8 + v < 130:
                    B[t * 8 + v + 1] = A[t * 8 + v]
        for t in along_x(16):
            for v in T.vectorized(4):
                C[63 - t * 4 - v] = A[t * 8 + v * 2] + A[A[t * 4 + v] % 100]
        """,
    ),
    "more shared memory than a kernel can declare": case(
        "A: 13000, B: 64",
        """
        for b in along_bx(1):
            S = T.alloc_shared((13000,), "int32")
            for f in range(13000):
                S[f] = A[f]
            for t in along_x(64):
                B[t] = S[(A[t] + t * 203) % 13000]
        """,
        1,
    ),
    "calls from the host and from kernels": Case(
        written("""
        n = TypeVar("n")
        @I.ir_module
        class Module:
            @T.prim_func(private=True)
            def twice(x: T.int32) -> T.int32:
                return x * 2

            @T.prim_func(private=True)
            def bump(X: T.Buffer((1,), "int32")):
                X[0] = X[0] + 1

            @T.prim_func(private=True)
            def double(X: T.Buffer((8,), "int32"), by: T.int32):
                for t in along_x(2):
                    for v in T.vectorized(4):
                        X[t * 4 + v] = X[t * 4 + v] + by
                for t in along_x(8):
                    X[t] = Module.twice(X[t])

            @T.prim_func
            def main(A: T.Buffer((3, 9), "int32")):
                for row in range(3):
                    Module.double(T.address_of(A[row, 1]), row)
                Module.bump(A.data)
        """),
        has="bump_device",
    ),
}


def product(operand, total, layouts=("row_major", "row_major"), *, width=32, offset=0):
    """Two warps each add the product of two tiles to a third, with the wmma calls."""

    def tile(name, dtype, at, mode):
        return f'T.tvm_access_ptr(T.type_annotation("{dtype}"), {name}.data, {at}, {15 * width + 16}, {mode}), {width}'

    return gpu_kernel(
        f"A: 17x{width} {operand}, B: 16x{width} {operand}, C: 16x{width} {total}",
        f"""
        for w in along_y(2):
            a = T.alloc_buffer((256,), "{operand}", scope="wmma.matrix_a")
            b = T.alloc_buffer((256,), "{operand}", scope="wmma.matrix_b")
            c = T.alloc_buffer((512,), "{total}", scope="wmma.accumulator")
            T.tvm_load_matrix_sync(c.data, 16, 16, 16, 0, {tile("C", total, "w * 16", 1)}, "{layouts[1]}")
            T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, {tile("A", operand, offset, 1)}, "{layouts[0]}")
            T.tvm_load_matrix_sync(b.data, 16, 16, 16, 0, {tile("B", operand, "w * 16", 1)}, "{layouts[1]}")
            T.tvm_mma_sync(c.data, 1, a.data, 0, b.data, 0, c.data, 0)
            T.tvm_fill_fragment(a.data, 16, 16, 16, 0, 2)
            T.tvm_mma_sync(c.data, 1, a.data, 0, b.data, 0, c.data, 1)
            T.tvm_store_matrix_sync(c.data, 16, 16, 16, 1, {tile("C", total, "w * 16", 2)}, "{layouts[0]}")
        """,
    )


def small_integers(program):
    """Arguments whose products and sums every type holds exactly, so that their order is of no account."""
    random = np.random.default_rng(0)
    pairs = zip(parse(program).entry().params, arguments(program), strict=True)
    return {param.name: random.integers(0, 3, it.shape).astype(it.dtype) for param, it in pairs}
