"""Wrong text raises TircError at the place that is wrong, and never anything else."""

import random
import re

import pytest

from tests.syntax.samples import COMMENTED, program
from tests.syntax.test_spellings import SOURCES, VALUES
from tirc.errors import TircError
from tirc.ir.equal import equal
from tirc.syntax import format_source, parse

#: The text, what is underlined, and words of the diagnostic.
IN_BODY = [
    ("A[0] = (1 +", "(", "this `(` is never closed"),
    ("A[0] = (1]", "]", "expected `)`, found `]`"),
    ("A[0] = 1)", ")", "closes nothing"),
    ("A[0] = 1 +", "", "expected a value, found the end of the line"),
    ("A[0] = 1 2", "2", "expected the end of the line"),
    ("A[0] = T.max(1 2)", "2", "expected `,` or `)`"),
    ("for i in range(4)\n    pass", "", "expected `:`"),
    ("for i range(4): pass", "range", "expected `in`"),
    ("for i in range(4):\nA[0] = 1", "A", "expected an indented body"),
    ("A[0] = 1\n    A[1] = 1", "A", "the line above opens no body"),
    ("if x:\n    pass\n  pass", "pass", "matches no line above"),
    ("if x:\n  pass\n\tpass", "pass", "not with both"),
    ("if x = 1: pass", "=", "compare with `==`"),
    ("if x && x: pass", "&", "write `and` or `or`"),
    ("else: pass", "else", "expected a statement"),
    ('T.evaluate("abc)', '"', "string is never closed"),
    ("A[0] = 1 $ 2", "$", "unexpected character `$`"),
    ("A[0] = y \u2212 1", "\u2212", "U+2212 MINUS SIGN"),
    ("A[0] = 1__0", "1__0", "not a number"),
    ("try:\n    pass", "", "Python's `try`"),
    ("v = [i for i in range(4)]", "for", "comprehension"),
    ('with T.sblock(f"b{x}"): pass', 'f"b{x}"', "f-string"),
    ("def inner(): pass", "inner", "metaprogramming"),
    ('dtype = "float32"', '"float32"', "metaprogramming"),
    ("v = T.meta_var(x)", "T.meta_var", "metaprogramming"),
    ("for i in [1, 2]: pass", "[1, 2]", "a loop runs over range"),
    ('with T.block([4], "b") as [i]: pass', 'T.block([4], "b")', "TVM 0.8"),
    ('T.func_attr({"a": metadata["x"][0]})', "metadata", "left out of the text"),
    ('T.call_packed("f")', "T.call_packed", "T.call_extern"),
    ('A[0] = T.call_llvm_pure_intrin("float32", 1)', "T.call_llvm_pure_intrin", "intrinsic of one target"),
    ("T.tvm_bmma_sync(A.data)", "T.tvm_bmma_sync", "one GPU"),
    ('t = T.alloc_buffer(4, "float8_e4m3fn")', '"float8_e4m3fn"', "no float8_e4m3fn type"),
    ("total = 1\nA[0] = totl", "totl", "did you mean total?"),
    ("A[0] = T.sqtr(y)", "T.sqtr", "did you mean T.sqrt?"),
    ("A[0] = exp(y)", "exp", "did you mean T.exp?"),
    ('A[0] = T.Cast("flaot32", x)', '"flaot32"', "did you mean float32?"),
    ("for i in T.paralel(4): pass", "T.paralel(4)", "did you mean T.parallel?"),
    ("for i in range(4): pass\nB[0] = i", "i", "out of scope"),
    ("if x: v = 1\nelse: v = 2\nB[0] = v", "v", "out of scope"),
    ("M[0] = 1", "M[0]", "M has 2 dimensions, but is given 1 index"),
    ("A[y] = 1", "y", "an index must be an integer, not float32"),
    ("M[0:4, 0] = 1", "0:4", "only the last index"),
    ("A[0:x] = 1", "0:x", "length must be a constant"),
    ("A[0:4] = A[0:8]", "A[0:8]", "the lanes differ"),
    ("A[0:4] = A[0:4] + A[0:2]", "A[0:4] + A[0:2]", "4 lanes"),
    ("A[0] = A + 1", "A", "is a buffer, not a value"),
    ("A[0] = x[0]", "x", "is not a buffer"),
    ("A[0] = h + 1", "h", "expected a number"),
    ("B[0] = x / 2", "x / 2", "does not say how to round"),
    ("B[0] = y & 1", "y & 1", "takes integers"),
    ("B[0] = x < 1 and x", "x", "takes bools"),
    ("if y: pass", "y", "must be a bool"),
    ("if A[0:4] < 0: pass", "A[0:4] < 0", "must be a scalar"),
    ("B[0] = T.int8(300)", "T.int8(300)", "int8 holds -128 to 127"),
    ("B[0] = 2 ** 99999", "2 ** 99999", "no value that a type can hold"),
    ('B[0] = T.reinterpret("int8", y)', 'T.reinterpret("int8", y)', "sizes differ"),
    ("A[0] = T.exp(y, x)", "x", "takes 1 argument, not 2"),
    ("A[0] = T.Select(x, y)", "T.Select(x, y)", "needs its argument `otherwise`"),
    ('t = T.alloc_buffer(4, scop="local")', "scop", "did you mean scope?"),
    ("t = T.alloc_buffer((4, -1))", "-1", "cannot be negative"),
    ("T.alloc_buffer(4)", "T.alloc_buffer(4)", "name = T.alloc_buffer"),
    ('T.sblock("b")', 'T.sblock("b")', "with T.sblock"),
    ('A[0] = T.call_extern("void", "f")', 'T.call_extern("void", "f")', "gives no value"),
    ('B[T.call_extern("int32", "f")] += 1', 'T.call_extern("int32", "f")', "would run twice"),
    ("A[0] == 1", "A[0] == 1", "assign with `=`"),
    ("x = 1", "x", "cannot be assigned"),
    ("v: T.let = 1\nv = 2", "v", "cannot be assigned"),
    ("n = T.int32()\nB[0] = n", "n", "nothing gives `n` a value"),
    ("with T.Then(): pass", "T.Then()", "out of place"),
    ("break", "break", "outside any loop"),
    ('while x:\n  t = T.launch_thread("threadIdx.x", 2)\n  break', "break", "outside any loop"),
    ("for i in range(0, 4, x): pass", "x", "integer constant"),
    ("for i in range(0, 4, 0): pass", "0", "cannot be 0"),
    ("for i, j in T.grid(4): pass", "i, j", "expected 1 name, found 2"),
    ("if x: return 1", "main", "can end without returning"),
    ("v = T.axis.spatial(4, x)", "T.axis.spatial(4, x)", "directly inside"),
    ('with T.sblock("b"):\n  v = T.axis.remap("S", [x])', "x", "variables of loops"),
    ('with T.sblock("b"):\n  if x:\n    with T.init(): pass', "T.init()", "directly inside"),
    ('with T.sblock("b"):\n  with T.init(): pass\n  with T.init(): pass', "T.init()", "only one"),
    ("w = T.match_buffer(M[0, 0:4], (3,))", "M[0, 0:4]", "has shape [1, 4], but w has [3]"),
    ('t = T.env_thread("threadIdx.x")\nA[t] = 1', "t", "launch it first"),
    ('i = T.int32()\nT.attr(i, "pragma_a", 1)', "i", "no loop over `i`"),
    ("main(A, B, M, x, y, h)", "main", "main -> main"),
]

CALLEE = '@T.prim_func\ndef g(A: T.Buffer((4,), "int8")): pass\n'
IN_FILE = [
    ("", "", "no @T.prim_func"),
    ("# nothing\n", "", "no @T.prim_func"),
    ("def f(): pass", "f", "has no @T.prim_func"),
    ("@T.prim_func\ndef None(): pass", "None", "cannot be"),
    ("@T.prim_func\ndef f(a): pass", "a", "has no type"),
    ("@T.prim_func\ndef f(a: T.int32 = 1): pass", "=", "default value"),
    ("@T.prim_func\ndef f(a: T.int32, a: T.int32): pass", "a", "two parameters"),
    ("@T.prim_func\ndef f(A: T.Buffer((n,))): pass", "n", "unknown name `n`"),
    ('@T.prim_func\ndef f(A: T.Buffer(("n +",))): pass', '"n +"', "quoted size"),
    ("@T.prim_func\ndef f() -> None: return 1", "return 1", "returns nothing"),
    ("N = 128\n" + CALLEE, "N = 128", "metaprogramming"),
    ("sch.parallel(i)", "sch.parallel(i)", ".sched file"),
    ("@R.function\ndef f(x: R.Tensor((4,))): return x", "R.Tensor((4,))", "element type"),
    (CALLEE * 2, "g", "two functions"),
    (CALLEE + "@T.prim_func\ndef f(): g()", "g()", "takes 1 argument, not 0"),
    (CALLEE + '@T.prim_func\ndef f(B: T.Buffer((5,), "int8")): g(B)', "B", "buffer of shape [4]"),
]


def assert_refused(text, underlined, words):
    with pytest.raises(TircError) as caught:
        parse(text)
    assert words in str(caught.value)
    assert caught.value.diagnostic.span.text == underlined
    return caught.value.diagnostic.span


@pytest.mark.parametrize(("body", "underlined", "words"), IN_BODY)
def test_wrong_statement(body, underlined, words):
    span = assert_refused(program(body), underlined, words)
    assert span.line > 2 or underlined == "main"


@pytest.mark.parametrize(("text", "underlined", "words"), IN_FILE)
def test_wrong_file(text, underlined, words):
    assert_refused(text, underlined, words)


def mutants(seed, count):
    """Valid programs with a few of their words dropped, doubled or swapped for others."""
    texts = SOURCES + [program(f"v = {written}") for written, _ in VALUES] + [COMMENTED] * 10
    split = [re.findall(r'"[^"\n]*"|[\w.]+|\s+|.', text) for text in texts]
    pool = sorted(
        {word for words in split for word in words} | {"()", "[]", "{}", "None", "*A.shape", "# c\n"}
    )
    rng = random.Random(seed)
    for _ in range(count):
        words = list(rng.choice(split))
        for _ in range(rng.choice((1, 1, 2))):
            place = max(rng.randrange(len(words)), rng.randrange(len(words)))
            alike = [word for word in rng.sample(pool, 12) if (len(word) > 1) == (len(words[place]) > 1)]
            words[place] = rng.choice(["", words[place] * 2, *alike])
        yield "".join(words)


def check_mutant(text):
    try:
        module = parse(text)
    except TircError as error:
        assert error.diagnostic.span is not None, text
        return False
    formatted = format_source(text)
    assert equal(parse(formatted), module), text
    assert format_source(formatted) == formatted, text
    return True


def test_damaged_text_is_refused_or_round_trips():
    assert 30 < sum(map(check_mutant, mutants(0, 1500))) < 1000
