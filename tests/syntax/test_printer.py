"""Printing then parsing gives the same tree, and `equal` tells trees apart."""

import pytest

from tests.syntax.random_trees import Generator
from tests.syntax.samples import program
from tirc.ir import INT32, Binary, Const, For, Let, Module, PrimFunc, Var
from tirc.ir.equal import equal
from tirc.syntax import parse


@pytest.mark.parametrize("seed", range(150))
def test_any_tree_survives_printing(seed):
    module = Generator(seed).module()
    text = str(module)
    again = parse(text)
    assert equal(again, module), text
    assert str(again) == text


def lets(*names):
    return tuple(Let(Var(name, INT32), Const(1, INT32)) for name in names)


def printed_names(body):
    return [
        line.split(":")[0].split()[-1]
        for line in str(Module((PrimFunc("f", (), body),))).splitlines()
        if "T.let" in line
    ]


def test_a_clash_never_takes_a_name_that_the_user_chose():
    assert printed_names(lets("v", "v", "v_1", "v")) == ["v", "v_2", "v_1", "v_3"]


def test_names_are_made_valid():
    assert printed_names(lets("a.b", "lambda", "T", "1")) == ["a_b", "lambda_", "T_1", "v1"]


def test_a_name_is_free_again_when_its_scope_ends():
    loops = tuple(For(Var("i", INT32), Const(0, INT32), Const(2, INT32), lets("v", "v")) for _ in range(2))
    assert printed_names(loops) == ["v", "v_1", "v", "v_1"]


def test_a_lone_node_uses_free_names_as_they_are():
    (loop,) = parse(program("for i in range(4):\n    A[i] = y")).functions[0].body
    assert str(loop) == "for i in range(4):\n    A[i] = y"
    assert str(Binary("+", loop.var, Var("n", INT32))) == "i + n"


def test_equal_ignores_names():
    assert equal(
        parse(program("for i, j in T.grid(4, 4): M[i, j] = y")),
        parse(program("for j, k in T.grid(4, 4): M[j, k] = y")),
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("for i, j in T.grid(4, 4): M[i, j] = y", "for i, j in T.grid(4, 4): M[j, i] = y"),
        ("for i in range(4): pass", "for i in T.parallel(4): pass"),
        ("A[0] = 0.0", "A[0] = -0.0"),
        ("A[0] = y", "A[T.int64(0)] = y"),
        ("A[0] = y", "A[0] = y\nA[0] = y"),
        ("B[0] = x + (x + 1)", "B[0] = x + x + 1"),
        ("t = T.alloc_buffer(4)", "t = T.alloc_local(4)"),
        ("if x: A[0] = y", "if x: pass\nelse: A[0] = y"),
        ('T.func_attr({"k": 1})', 'T.func_attr({"k": 1.0})'),
        ('with T.sblock("b"): T.reads()', 'with T.sblock("b"): pass'),
        ("t = A.view(4)\nt[0] = y", "t = M.view(4)\nt[0] = y"),
    ],
)
def test_equal_sees_a_difference(first, second):
    assert not equal(parse(program(first)), parse(program(second)))
