"""Reading and printing graph functions, and refusing wrong ones with a place and a reason."""

import pytest

import tirc
from tests.graphs.support import X, assert_same, module, refusal, result
from tests.support import assert_round_trips
from tirc.ir.equal import equal
from tirc.syntax import format_source

CANONICAL = module("y = R.call_tir(cls.bump, (x,), out_ty=V)\nreturn y")
DYNAMIC = 'x: R.Tensor((n,), "int32")'


@pytest.mark.parametrize(
    "body",
    [
        "y = R.call_tir(cls.bump, (x,), out_sinfo=V)\nreturn y",
        "y = R.call_tir(Module.bump, [x], V)\nreturn y",
        'y = R.call_tir(bump, x, (16,), dtype="int32")\nreturn y',
        'y: R.Tensor(ndim=1) = relax.call_tir(cls.bump, R.tuple(x), [R.Tensor([16], dtype="int32")])\nreturn y',
        'y: R.Object = R.call_tir(cls.bump, (x,), R.Tensor((T.int64(16),), "int32", vdevice="llvm"))\nreturn y',
        "return R.call_tir(cls.bump, (x,), V)",
    ],
)
def test_spellings_mean_the_same(body):
    assert equal(tirc.parse(module(body)), tirc.parse(CANONICAL))


def test_graphs_that_differ_are_not_equal():
    assert not equal(tirc.parse(CANONICAL), tirc.parse(CANONICAL.replace("cls.bump", "cls.flip")))
    assert not equal(tirc.parse(CANONICAL), tirc.parse(CANONICAL.replace("return y", "return x")))


def test_tir_vars_go_before_the_outputs():
    kernel = """
    @T.prim_func(private=True)
    def shift(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32"), by: T.int64):
        for i in range(16):
            B[i] = A[i] + T.Cast("int32", by)
    """
    body = "return R.call_tir(cls.shift, (x,), tir_vars=R.shape([n + 1]), out_sinfo=V)"
    program = module(body, 'x: R.Tensor((16,), "int32"), s: R.Shape(["n"])', extra=kernel)
    parsed = tirc.parse(program)
    assert [param.name for param in parsed.entry("shift").params] == ["A", "by", "B"]
    assert "R.call_tir(cls.shift, (x, n + 1), " in str(parsed)
    assert_same(X + 5, result(program, X, (4,)))


def test_what_tvm_plans_is_read():
    program = module("""
        R.func_attr({"relax.force_pure": 1})
        storage: R.Object = R.memory.alloc_storage(
            R.shape([64]), R.prim_value(0), R.str("global"), R.dtype("int32"))
        alloc = R.memory.alloc_tensor(storage, R.prim_value(0), R.shape([16]), R.dtype("int32"))
        _: R.Tuple = cls.bump(x, alloc)
        out = R.builtin.alloc_tensor(R.shape([16]), R.dtype("int32"), 0, R.str("global"), ty_args=(R.Tensor,))
        _1: R.Any = R.call_packed("device", alloc, out)
        R.memory.kill_tensor(alloc)
        _2: R.Tuple = R.memory.kill_storage(storage)
        return out
    """)
    assert_round_trips(tirc.parse(program))
    assert_same((X * 3 + 1)[::-1] + 9, result(program, X))


def test_formatting_keeps_comments():
    text = format_source(
        module(
            """
            # the only layer
            if c:  # rarely
                y = R.call_tir(cls.bump, (x,), V)
            else:
                y = x  # as it is
            return y  # done
            """,
            'x: R.Tensor((16,), "int32"), c: R.Tensor((), "bool")',
        )
    )
    for line in ("# the only layer\n        if c:  # rarely\n", "= x  # as it is\n", "return y  # done\n"):
        assert line in text
    assert format_source(text) == text


def test_names_that_clash_still_print_the_same_program():
    body = """
        R = R.call_tir(cls.bump, (x,), V)
        x = (R, x)
        x, cls = x
        return (x, cls)
    """
    assert_round_trips(tirc.parse(module(body)))


def test_the_entry_is_the_only_public_graph():
    text = CANONICAL.replace("def main", "def forward").replace("(private=True)", "", 1)
    assert tirc.parse(text).main().name == "forward"
    assert [func.name for func in tirc.lower(CANONICAL, func="main").functions] == ["bump"]
    assert tirc.lower(CANONICAL, func="flip").graphs == ()


@pytest.mark.parametrize(
    ("body", "place", "words"),
    [
        ("return R.nn.relu(x)", "R.nn.relu", "LegalizeOps"),
        ("return x + x", "x + x", "not legalized"),
        ('return R.call_tir(cls.add, (x, metadata["relax.expr.Constant"][0]), V)', "metadata", "a parameter"),
        ('return R.const([1, 2], "int32")', "[1, 2]", "only one number"),
        ("return R.call_tir(cls.bumb, (x,), V)", "bumb", "did you mean bump"),
        ("return R.call_tir(cls.inner, (x,), V)", "cls.inner", "takes a @T.prim_func"),
        ("return cls.main(x)", "main", "recursive"),
        ("return cls.inner(x, x)", "cls.inner(x, x)", "takes 1 argument, not 2"),
        ('return R.call_packed("f", x, ty_args=V)', 'R.Tensor((16,), "int32")', "R.call_dps_packed"),
        ('return R.call_pure_packed("f", x)', "R.call_pure_packed", "not a call that tirc reads"),
        ('y: R.Tensor((8,), "int32") = x\nreturn y', 'R.Tensor((8,), "int32")', "is int32[16]"),
        ('return R.call_tir(cls.bump, (x,), R.Tensor((m,), "int32"))', None, "nothing gives `m` a value"),
        ("return (x, x)[2]", "(x, x)[2]", "has 2 items"),
        ("with R.dataflow():\n    y = x\n    R.output()\nreturn y", "y", "out of scope"),
        ("if x:\n    y = x\nelse:\n    y = x\nreturn y", "x", "one bool or integer"),
        ("if True:\n    y = x\nreturn y", "True", "no `else`"),
        ("if True:\n    y = x\nelse:\n    z = x\nreturn y", "z", "same name"),
        ("if True:\n    y = x\nelse:\n    y = (x,)\nreturn y", "y", "differ only in their sizes"),
        ("y = x", "main", "does not end with `return`"),
        ("t = (x, x)\n" + "t = (t, t)\n" * 60 + "return t", "(t, t)", "too large"),
        ("return R.call_tir(cls.add, (x,), V)", None, "takes 3 tensors, not 2"),
        ('return R.call_tir(cls.bump, (x,), R.Tensor((16,), "float32"))', None, "not float32[16]"),
        ('return R.call_tir(cls.bump, (x,), R.Tensor((15,), "int32"))', None, "int32[m] as B, not int32[15]"),
        ("return R.reshape(x, (3, 5))", None, "numbers of elements differ"),
        ("return R.memory.view(x, (16,), None, 4)", None, "does not lie within 64 bytes"),
        ("return R.memory.view(x, (2,), None, 2)", None, "not aligned"),
        ("return R.call_tir_inplace(cls.negate, (x,), 0, V)", None, "which main does not own"),
        ("return R.call_tir_inplace(cls.negate, (x,), 1, V)", "1", "each index"),
        ("return R.call_tir(cls.negate, (x,), [])", None, "R.call_tir_inplace"),
    ],
)
def test_refusals(body, place, words):
    diagnostic = refusal(module(body))
    assert words in str(diagnostic)
    assert place in (None, diagnostic.span.text)


@pytest.mark.parametrize(
    "alias",
    [
        "b = a",
        "b = R.reshape(a, (4, 4))",
        "b = (x, a)",
        "b = cls.inner(a)[0]",
        "b = R.match_cast(a, V)",
        "if True:\n    b = x\nelse:\n    b = a",
    ],
)
def test_a_call_in_place_may_not_overwrite_what_an_alias_needs(alias):
    start = f"a = R.call_tir(cls.bump, (x,), V)\n{alias}\nc = R.call_tir_inplace(cls.negate, (a,), 0, V)\n"
    diagnostic = refusal(module(f"{start}return (b, c)"))
    assert diagnostic.message == "this call would overwrite a"
    assert diagnostic.notes[0].span.text == "return (b, c)"
    assert_same(-3 * X, result(module(f"{start}return c"), X))


def test_sizes_that_never_fit_are_refused():
    assert (
        "not int32[n + 1]"
        in refusal(module('return R.call_tir(cls.bump, (x,), R.Tensor((n + 1,), "int32"))', DYNAMIC)).message
    )
    bounded = """
    @R.function(private=True)
    def small(a: R.Tensor((m,), "int32")):
        R.func_attr({"tir_var_upper_bound": {"m": 8}})
        return a
    """
    assert (
        "16, past its declared upper bound of 8"
        in refusal(module("return cls.small(x)", extra=bounded)).message
    )


def test_a_plan_in_which_tensors_disturb_each_other_is_refused():
    start = """
        s = R.memory.alloc_storage(R.shape([128]), 0, "global", "uint8")
        a = R.memory.alloc_tensor(s, 0, R.shape([16]), "int32")
        cls.bump(x, a)
        b = R.memory.alloc_tensor(s, 60, R.shape([16]), "int32")
    """
    assert "b overlaps a" in refusal(module(f"{start}    cls.flip(a, b)\n        return b")).message
    assert "nothing writes it" in refusal(module(f"{start}    return b")).message


def test_a_kernel_may_not_write_what_overlaps_another_argument():
    body = """
        a = R.call_tir(cls.bump, (x,), V)
        cls.bump(R.memory.view(a, (8,)), R.memory.view(a, (8,), None, START))
        return a
    """
    assert "may overlap" in refusal(module(body.replace("START", "28"))).message
    half = X[:8] * 3 + 1
    assert result(module(body.replace("START", "32")), X).tolist() == [*half, *(half * 3 + 1)]


def test_calls_that_multiply_are_refused_quickly():
    extra = "".join(
        f'@R.function(private=True)\ndef f{n}(a: R.Tensor((16,), "int32")):\n    return f{n + 1}(f{n + 1}(a))\n'
        for n in range(40)
    )
    extra += '@R.function(private=True)\ndef f40(a: R.Tensor((16,), "int32")):\n    return a\n'
    assert "the most that tirc compiles" in refusal(module("return cls.f0(x)", extra=extra)).message
