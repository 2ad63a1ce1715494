"""What programs mean: indices, blocks, memory, vectors, control flow, threads and calls."""

from textwrap import dedent, indent

import numpy as np
import pytest

from tirc.backend.interpreter import Interpreter
from tirc.backend.shim import Externs
from tirc.errors import TircError
from tirc.syntax import parse

X = [5, -3, 0, 8, 1, 2, 7, 4]
HEADER = 'def main(X: T.Buffer((8,), "int32"), Y: T.Buffer((8,), "int32")):'


def run(body, functions="", **kernels):
    """Y after `body`, which reads X. Y starts as -1s, and those left at its end are dropped."""
    text = f"@T.prim_func\n{HEADER}\n{indent(dedent(body), '    ')}\n"
    if functions:
        text = "@I.ir_module\nclass Module:\n" + indent(f"{dedent(functions)}\n{text}", "    ")
    y = np.full(8, -1, np.int32)
    Interpreter(parse(text), externs=Externs(kernels))(np.array(X, np.int32), y)
    return (np.trim_zeros(y + 1, "b") - 1).tolist()


def failure(body, functions=""):
    with pytest.raises(TircError) as caught:
        run(body, functions)
    return caught.value.diagnostic


class TestExactIndices:
    def test_an_index_is_exact_and_a_value_wraps(self):
        body = """
        for i in range(2, 3):
            Y[i * 1073741824 // 1073741824] = i * 1073741824 // 1073741824
        """
        assert run(body) == [-1, -1, -2]

    def test_a_comparison_is_exact_only_if_both_sides_are(self):
        body = """
        for i in range(2, 3):
            Y[0] = T.if_then_else(i * 1073741824 > 0, 1, 0)
            Y[1] = T.if_then_else(i * 1073741824 > X[2], 1, 0)
        """
        assert run(body) == [1, 0]

    def test_a_let_takes_the_meaning_of_each_use(self):
        body = """
        for i in range(2, 3):
            big: T.int32 = i * 1073741824
            small: T.int32 = big // 1073741824
            Y[small] = small
        """
        assert run(body) == [-1, -1, -2]

    def test_a_huge_temporary_costs_only_what_is_touched(self):
        body = """
        W = T.alloc_buffer((3, 1073741824), "int8")
        for i in range(3):
            W[i, 1073741823 - i] = T.Cast("int8", X[i])
        for i in range(3):
            Y[i] = T.Cast("int32", W[i, 1073741823 - i])
        """
        assert run(body) == X[:3]

    def test_a_condition_can_be_an_index(self):
        body = """
        F = T.alloc_buffer((2,), "float32")
        G = T.decl_buffer((2,), "float32", data=F.data)
        G[0] = 10.0
        G[1] = 20.0
        Y[0] = T.Cast("int32", G[T.Cast("int32", X[0] > 0)])
        """
        assert run(body) == [20]


class TestErrors:
    def test_each_index_is_checked_against_its_own_dimension(self):
        error = failure("""
        M = T.decl_buffer((2, 4), "int32", data=X.data)
        for i, j in T.grid(1, 5):
            Y[j] = M[i, j]
        """)
        assert error.message == "index 4 is out of bounds: dimension 1 of M has extent 4"
        assert error.span.text == "M[i, j]"
        assert error.notes[-1].message == "this happens at i=0, j=4"

    def test_a_negative_index_does_not_count_from_the_end(self):
        assert "index -3 is out of bounds" in failure("Y[X[1]] = 0").message

    def test_a_view_is_checked_against_its_storage(self):
        error = failure("""
        V = T.decl_buffer((8,), "int32", data=X.data, elem_offset=4)
        for i in range(8):
            Y[i] = V[i]
        """)
        assert "byte 32" in error.message
        assert error.notes[-1].message == "this happens at i=4"

    def test_a_zero_divisor(self):
        assert failure("Y[0] = 1 + X[0] // X[2]").span.text == "X[0] // X[2]"

    def test_a_message_stays_text(self):
        assert failure("""assert X[0] < 0, "{x}'); yield v1" """).message.endswith("{x}'); yield v1")

    def test_what_is_not_needed_is_not_evaluated(self):
        body = """
        for i in range(8):
            Y[i] = T.Select(i < 7 and X[i + 1] != 0, 8 // X[i + 1], 9)
        """
        assert run(body) == [-3, 9, 1, 8, 4, 1, 2, 9]


@pytest.mark.parametrize("pointer", ["", 'alias = T.decl_buffer((4,), "int32", data=U.data)'])
class TestUninitialised:
    def program(self, pointer, rest):
        return f'U = T.alloc_buffer((2, 2), "int32")\n{pointer}\nU[0, 0] = 1\n{dedent(rest)}'

    def test_it_may_be_copied_and_computed_with(self, pointer):
        rest = """
        F = T.alloc_buffer((1,), "bfloat16")
        F[0] = T.exp(T.bfloat16(1) / T.Cast("bfloat16", U[1, 1]))
        U[0, 1] = T.Select(T.bfloat16(1) < F[0] or not U[1, 0] > 0, T.max(U[1, 0], 3), 7 // U[1, 1])
        U[1, 0] = 4
        Y[0] = U[0, 0] + U[1, 0]
        """
        assert run(self.program(pointer, rest)) == [5]

    @pytest.mark.parametrize(
        ("use", "what"),
        [
            ("Y[3] = U[0, 0] * 0", "the output Y[3]"),
            ("Y[0] = X[U[0, 0]]", "an index"),
            ("if U[0, 0] > 0:\n    Y[0] = 1", "a branch"),
            ("for i in range(U[0, 0]):\n    Y[0] = 1", "an index"),
            ("Y[1] = T.if_then_else(U[0, 0] > 0, 1, 2)", "the output Y[1]"),
        ],
    )
    def test_it_may_not_decide_anything(self, pointer, use, what):
        error = failure(self.program(pointer, f"U[0, 0] = U[1, 0] + 1\n{use}"))
        assert error.message == f"an uninitialised value reaches {what}"
        assert error.notes[0].message.startswith("U[1, 0] is read here")

    def test_each_iteration_allocates_afresh(self, pointer):
        body = f"""
        for i in range(2):
            U = T.alloc_buffer((4,), "int32")
            {pointer}
            if i == 0:
                U[0] = 1
            Y[i] = U[0]
        """
        assert "the output Y[1]" in failure(body).message


class TestMemory:
    def test_a_view_of_another_type_shares_bytes(self):
        body = """
        W = T.alloc_buffer((1,), "int32")
        B = T.decl_buffer((4,), "uint8", data=W.data)
        for i in range(4):
            B[i] = T.Cast("uint8", i + 1)
        Y[0] = W[0]
        """
        assert run(body) == [0x04030201]
        assert "uninitialised" in failure(body.replace("range(4)", "range(3)")).message

    def test_a_pointer_in_a_let(self):
        body = """
        p: T.handle = T.address_of(X[3])
        V = T.decl_buffer((2, 2), "int32", data=p, strides=[1, 2])
        Y[0] = V[0, 1]
        Y[1] = V[1, 0]
        """
        assert run(body) == [X[5], X[4]]

    def test_a_pointer_survives_being_a_number(self):
        body = """
        p: T.handle = T.reinterpret("handle", T.reinterpret("uint64", X.data) + T.uint64(24))
        V = T.decl_buffer((4,), "int32", data=p)
        Y[0] = V[X[4]]
        """
        assert run(body) == [X[7]]
        assert "byte 32" in failure(body.replace("X[4]", "X[5]")).message

    def test_a_window_binds_its_strides_and_offset(self):
        body = """
        M = T.decl_buffer((2, 4), "int32", data=X.data)
        with T.sblock("b"):
            s, o = T.int32(), T.int32()
            W = T.match_buffer(M[0:2, 1:3], (2, 2), "int32", strides=[s, 1], elem_offset=o)
            Y[0] = W[1, X[4]]
            Y[1] = s
            Y[2] = o
        """
        assert run(body) == [X[6], 4, 1]
        assert "dimension 1 of W" in failure(body.replace("X[4]", "X[5]")).message
        assert "dimension 1 of M" in failure(body.replace("1:3", "3:5")).message
        assert (
            "the offset of W is declared as 2"
            in failure(body.replace("=o", "=2").replace("= o", "= 0")).message
        )

    def test_what_a_kernel_may_write_is_initialised(self):
        body = """
        U = T.alloc_buffer((4,), "int32")
        T.call_extern("int32", "fill", U.access_ptr("w", offset=1, extent=2))
        Y[0] = U[2]
        """
        assert run(body, fill=lambda view: view.fill(6)) == [6]
        with pytest.raises(TircError, match="uninitialised"):
            run(body.replace("U[2]", "U[3]"), fill=lambda view: view.fill(6))

    def test_a_later_kernel_may_write_through_a_kept_pointer(self):
        body = """
        U = T.alloc_buffer((4,), "int32")
        V = T.alloc_buffer((4,), "int32")
        T.call_extern("int32", "keep", T.address_of(U[2]))
        U[3] = V[0]
        T.call_extern("int32", "fill")
        Y[0] = U[3]
        """
        kept = []
        assert run(body, keep=kept.append, fill=lambda: kept[0].fill(6)) == [6]


class TestBlocks:
    def test_init_runs_at_the_minimum_of_the_domain_even_if_that_comes_last(self):
        body = """
        for k in range(3):
            with T.sblock("sum"):
                vk = T.axis.reduce((1, 4), 3 - k)
                with T.init():
                    Y[0] = 100
                Y[0] = Y[0] + X[vk]
        """
        assert run(body) == [97]

    def test_where_guards_init_too(self):
        body = """
        for i, k in T.grid(4, 2):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.where(i < 2)
                with T.init():
                    Y[vi] = 0
                Y[vi] = Y[vi] + X[vi * 2 + vk]
        """
        assert run(body) == [2, 8]


class TestVectors:
    def test_a_store_reads_every_lane_before_it_writes_one(self):
        assert run("Y[T.Ramp(0, 1, 4)] = X[T.Ramp(3, -1, 4)]\nY[T.Ramp(1, 1, 4)] = Y[T.Ramp(0, 1, 4)]") == [
            8,
            8,
            0,
            -3,
            5,
        ]

    def test_a_select_is_lazy_in_each_lane(self):
        body = "Y[T.Ramp(0, 1, 4)] = T.Select(T.Ramp(6, 1, 4) < T.Broadcast(8, 4), X[T.Ramp(6, 1, 4)], T.Broadcast(9, 4))"
        assert run(body) == [7, 4, 9, 9]

    def test_masks(self):
        body = """
        for i in range(6, 7):
            T.masked_store(Y, T.Broadcast(3, 4), T.Ramp(i, 1, 4), T.Ramp(i, 1, 4) < T.Broadcast(8, 4))
            Y[T.Ramp(0, 1, 4)] = T.masked_load("int32x4", X, T.Ramp(i, 1, 4), T.Ramp(i, 1, 4) < T.Broadcast(8, 4))
        """
        assert run(body) == [7, 4, 0, 0, -1, -1, 3, 3]

    def test_a_broadcast_evaluates_its_operand_once(self):
        count = iter(range(10))
        assert (
            run('Y[T.Ramp(0, 1, 4)] = T.Broadcast(T.call_extern("int32", "f"), 4)', f=lambda: next(count))
            == [0] * 4
        )

    def test_deeply_nested_shuffles(self):
        value = "X[T.Ramp(0, 1, 2)]"
        for _ in range(40):
            value = f"T.Shuffle([{value} + X[T.Ramp(2, 1, 2)]], [1, 0])"
        assert run(f"Y[T.Ramp(0, 1, 2)] = {value}") == [165, 157]

    def test_a_mask_in_memory(self):
        body = """
        W = T.alloc_buffer((4,), "uint8")
        M = T.decl_buffer((4,), "bool", data=W.data)
        M[T.Ramp(0, 1, 4)] = X[T.Ramp(0, 1, 4)] > T.Broadcast(0, 4)
        Y[T.Ramp(0, 1, 4)] = T.Cast("int32x4", W[T.Ramp(0, 1, 4)]) + T.Cast("int32x4", M[T.Ramp(0, 1, 4)])
        """
        assert run(body) == [2, 0, 0, 2]

    def test_vector_elements_shuffles_and_lets(self):
        body = """
        V = T.decl_buffer((2,), "int32x4", data=X.data)
        v: T.int32x4 = V[1]
        Y[T.Ramp(0, 1, 2)] = T.Shuffle([v, V[0]], [3, 4])
        Y[2] = T.Shuffle([v + v], [2])
        Y[3] = T.reinterpret("int32", T.Cast("int8x4", v))
        """
        assert run(body) == [4, 5, 14, 0x04070201]


class TestControlFlow:
    def test_steps_and_empty_loops(self):
        body = """
        for i in range(6, 0, -3):
            Y[i] = i
        for i in range(X[1]):
            Y[7] = 0
        """
        assert run(body) == [-1, -1, -1, 3, -1, -1, 6]

    @pytest.mark.parametrize("depth", [0, 9, 25])
    def test_jumps_at_any_depth(self, depth):
        inner = "if X[n] < 0:\n    continue\nif n == 4:\n    break\nY[n] = X[n]"
        last = "return"
        for level in range(depth):
            inner = f"if X[0] > {-level}:\n{indent(inner, '    ')}"
            last = f"for k{level} in range(2):\n{indent(last, '    ')}"
        body = f"n: T.int32 = -1\nwhile n < 7:\n    n = n + 1\n{indent(inner, '    ')}\nif X[0] > 0:\n{indent(last, '    ')}\nY[7] = 0"
        assert run(body) == [5, -1, 0, 8]

    def test_a_deep_nest(self):
        names = [f"i{level}" for level in range(45)]
        extents = ", ".join("2" if level % 20 == 0 else "1" for level in range(45))
        assert run(
            f"for {', '.join(names)} in T.grid({extents}):\n    Y[i0 * 4 + i20 * 2 + i40] = {' + '.join(names)}"
        ) == [0, 1, 1, 2, 1, 2, 2, 3]

    def test_a_long_sum(self):
        assert run(
            "for i in range(1):\n    Y[0] = " + " + ".join(f"X[i + {at % 8}]" for at in range(10_000))
        ) == [sum(X) * 1250]

    def test_a_long_chain_of_selects_stays_lazy(self):
        chain = "X[X[1]]"
        for value in range(150):
            chain = f"T.if_then_else(X[i] == {value - 3}, {value}, {chain})"
        assert run(f"for i in range(4):\n    Y[i] = {chain}") == [8, 0, 3, 11]


class TestThreads:
    EXCHANGE = """
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for y in T.thread_binding(2, thread="threadIdx.y"):
            for x in T.thread_binding(2, thread="threadIdx.x"):
                S = T.alloc_buffer((4,), "int32", scope="shared")
                L = T.alloc_buffer((1,), "int32", scope="local")
                L[0] = y * 2 + x
                S[L[0]] = X[b * 4 + L[0]]
                T.tvm_storage_sync("shared")
                Y[b * 4 + L[0]] = S[3 - L[0]]
    """

    def test_threads_share_memory_and_meet_at_a_barrier(self):
        assert run(self.EXCHANGE) == [8, 0, -3, 5, 4, 7, 2, 1]

    def test_without_the_barrier_they_run_in_order(self):
        assert "uninitialised" in failure(self.EXCHANGE.replace('T.tvm_storage_sync("shared")', "")).message

    def test_shared_memory_does_not_outlive_its_thread_block(self):
        error = failure(self.EXCHANGE.replace("S[L[0]] =", "if b == 0:\n                    S[L[0]] ="))
        assert "the output Y[4]" in error.message
        assert error.notes[-1].message == "this happens at b=1, y=0, x=0"

    def test_a_barrier_in_a_called_function(self):
        wait = '@T.prim_func(private=True)\ndef wait():\n    T.tvm_storage_sync("shared")'
        assert run(self.EXCHANGE.replace('T.tvm_storage_sync("shared")', "Module.wait()"), wait) == run(
            self.EXCHANGE
        )

    def test_a_tree_reduction_under_many_loops(self):
        names = ", ".join(f"u{level}" for level in range(24))
        body = f"""
        for t in T.thread_binding(8, thread="threadIdx.x"):
            S = T.alloc_buffer((8,), "int32", scope="shared.dyn")
            S[t] = X[t]
            for step, {names} in T.grid(3{", 1" * 24}):
                T.tvm_storage_sync("shared")
                if t < 4 >> step:
                    S[t] = S[t] + S[t + (4 >> step)]
            if t == 0:
                Y[0] = S[0]
        """
        assert run(body) == [sum(X)]

    def test_a_loop_in_one_of_the_same_tag_runs_in_full(self):
        body = """
        for t in T.thread_binding(2, thread="threadIdx.x"):
            for u in T.thread_binding(4, thread="threadIdx.x"):
                Y[t * 4 + u] = u
        """
        assert run(body) == [0, 1, 2, 3] * 2


class TestCalls:
    TOTAL = """
    @T.prim_func(private=True)
    def total(a: T.handle, scale: T.int32) -> T.int32:
        n, s = T.int32(), T.int32()
        A = T.match_buffer(a, (n,), "int32", strides=[s])
        sum: T.int32 = 0
        for i in range(n):
            sum = sum + A[i]
        return sum * scale

    @T.prim_func(private=True)
    def pair(A: T.Buffer((2,), "int32")):
        A[0] = 6
        A[1] = 7
    """

    def test_a_whole_buffer_binds_sizes_strides_and_offset(self):
        body = """
        Odd = T.decl_buffer((4,), "int32", data=X.data, strides=[2], elem_offset=1)
        Y[0] = Module.total(X, 1)
        Y[1] = Module.total(Odd, 10)
        """
        assert run(body, self.TOTAL) == [24, 110]

    def test_a_pointer_is_checked_against_its_storage(self):
        assert run("Module.pair(T.address_of(Y[1]))", self.TOTAL) == [-1, 6, 7]
        assert "byte 32" in failure("Module.pair(T.address_of(Y[7]))", self.TOTAL).message

    def test_an_argument_of_another_shape(self):
        error = failure('U = T.alloc_buffer((X[0],), "int32")\nModule.pair(U)', self.TOTAL)
        assert error.message == "in this call of pair, dimension 0 of A is 5, not 2"

    def test_the_entry_takes_scalars_and_returns_one(self):
        module = parse(
            "@T.prim_func\ndef half(x: T.float32, n: T.int8) -> T.float32:\n    return x / T.Cast('float32', n)"
        )
        assert Interpreter(module)(0.1, 2) == float(np.float32(0.1)) / 2

    def test_strided_arguments_with_an_offset(self):
        module = parse(
            dedent("""
        @T.prim_func
        def main(a: T.handle):
            n, s = T.int32(), T.int32()
            A = T.match_buffer(a, (n, 2), "float32", strides=[s, 1], elem_offset=3)
            Flat = T.decl_buffer((100,), "float32", data=A.data)
            for i in range(n):
                A[i, 1] = Flat[3 + i * s] + 1.0
        """)
        )
        whole = np.arange(12, dtype=np.float32).reshape(3, 4) * 10
        Interpreter(module)(whole[:, 1:3])
        Interpreter(module)(whole[:0, 1:3])
        assert whole[:, 2].tolist() == [11, 51, 91]

    def test_a_raw_handle_is_an_array_an_address_or_null(self):
        text = """
        @T.prim_func
        def main(h: T.handle) -> T.int32:
            p: T.handle = h
            V = T.decl_buffer((2,), "int32", data=p)
            return V[1]
        """
        kernel, array = Interpreter(parse(dedent(text))), np.array(X, np.int32)
        assert (kernel(array), kernel(array.ctypes.data + 8)) == (X[1], X[3])
        with pytest.raises(TircError, match="null pointer"):
            kernel(None)
