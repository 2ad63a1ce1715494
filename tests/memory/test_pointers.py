"""How long a pointer keeps a temporary alive, and that extern calls see a planned buffer as itself."""

from textwrap import indent

import numpy as np
import pytest

from tests.memory.support import height, planned, program
from tests.support import arguments, run_native
from tirc.analysis.access import Accesses
from tirc.analysis.arenas import seats
from tirc.analysis.dependence import obstacle
from tirc.backend.shim import Externs
from tirc.driver.compilation import Compilation
from tirc.driver.options import Machine, Options
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.passes.share_storage import ShareStorage
from tirc.syntax import parse

LIBS = {"f": lambda *arguments: 0}
KEEP = 'T.call_extern("int32", "f", T.address_of(a[3]))'
LATER = 'T.call_extern("int32", "f")'
SCRATCH = "b = new\nb <- X\nY <- b"


def inside(header, *lines):
    return header + "\n" + indent("\n".join(lines), "    ")


def shares(*lines):
    return height(program("\n".join(["a = new", "a <- X", *lines])), libs=LIBS) == 64


@pytest.mark.parametrize(
    "lines",
    [
        (KEEP, SCRATCH),
        (KEEP, LATER, SCRATCH),
        ('T.call_extern("int32", "f", a.access_ptr("r"))', SCRATCH, LATER),
        ('p: T.handle = a.access_ptr("r")', 'T.call_extern("int32", "f", p)', SCRATCH, LATER),
        ('v = T.decl_buffer((4,), "int32", data=a.data)', "Y[0] = v[0]", SCRATCH, LATER),
        (KEEP, SCRATCH, 'Y[0] = T.call_pure_extern("float32", "floorf", T.float32(1))'),
        (inside("if X[0] > 0:", KEEP), inside("else:", SCRATCH, LATER)),
    ],
)
def test_memory_is_free_once_no_pointer_can_be_used(lines):
    assert shares(*lines)


@pytest.mark.parametrize(
    "lines",
    [
        (KEEP, SCRATCH, LATER),
        ('T.call_extern("int32", "f", a.data)', SCRATCH, 'T.call_extern("int32", "f", Y.access_ptr("w"))'),
        ('v = T.decl_buffer((4,), "int32", data=a.data)', KEEP.replace("a[", "v["), SCRATCH, LATER),
        ("p: T.handle = a.data", SCRATCH, 'T.call_extern("int32", "f", p)'),
        ('T.call_extern("int32", "f", T.reinterpret("uint64", a.access_ptr("r")))', SCRATCH, LATER),
        (KEEP, inside("for r in range(2):", LATER, SCRATCH)),
        (inside("for r in range(2):", LATER, KEEP, SCRATCH),),
        (inside("for r in range(2):", inside("if r == 0:", KEEP), inside("else:", LATER, SCRATCH)),),
        (inside("if X[0] > 0:", KEEP), inside("else:", SCRATCH), LATER),
    ],
)
def test_a_kept_pointer_holds_it_through_the_last_call(lines):
    assert not shares(*lines)


def test_a_pointer_that_comes_back_holds_it_too():
    body = 'a = new\na <- X\np: T.handle = T.call_extern("handle", "f", a.data)\n'
    body += f'v = T.decl_buffer((16,), "int32", data=p)\n{SCRATCH}\nX <- v'
    assert height(program(body), libs={"f": lambda view: view.ctypes.data}) == 128


def test_a_pointer_that_outlives_its_declaration_keeps_its_memory():
    text = program("\n".join([inside("if X[0] > -1000:", "a = new", "a <- X", KEEP), SCRATCH, LATER]))
    module, plan = planned(text, libs=LIBS)
    assert plan["global"].bytes == 128
    assert module.entry().body[0].buffer is next(iter(seats(module.entry()).values())).arena


@pytest.mark.parametrize(
    ("callee", "after", "size"),
    [
        ("A[0] = 1", LATER, 64),
        ('T.call_extern("int32", "f", A.access_ptr("r"))', LATER, 64),
        ('T.call_extern("int32", "f", A.data)', "", 64),
        ('T.call_extern("int32", "f", A.data)', LATER, 128),
        ('T.call_extern("int32", "f", A.data)', "Module.helper(Y)", 128),
        ("own = new\nown <- A\nA <- own", LATER, 128),
    ],
)
def test_a_function_of_the_module_is_looked_into(callee, after, size):
    helper = program(callee, "A: 16").replace("main", "helper")
    main = program("\n".join(["a = new", "a <- X", "Module.helper(a)", SCRATCH, after]))
    assert height(f"@I.ir_module\nclass Module:\n{indent(helper + main, '    ')}", libs=LIBS) == size


def test_a_remark_names_the_pointer_the_last_call_and_the_remedy():
    context = Context()
    planned(program("\n".join(["a = new", "a <- X", KEEP, SCRATCH, LATER])), context=context, libs=LIBS)
    (remark,) = context.remarks
    assert (remark.span.text, remark.notes[0].span.text) == ("T.address_of(a[3])", LATER)
    assert "a.access_ptr(" in remark.hint


def test_very_many_escapes_still_order_the_calls_in_a_loop():
    kept = [f"a{n} = new\n{KEEP.replace('a[', f'a{n}[')}" for n in range(80)]
    loop = inside("for r in range(4):", 'T.call_extern("int32", "f", Y.access_ptr("w", offset=r, extent=1))')
    func = parse(program("\n".join([*kept, loop]))).entry()
    accesses = Accesses(func)
    assert len(accesses.all) < 80 * 20
    assert obstacle(accesses, func.body[-1]) is not None
    assert all(accesses.of[buffer][-1].site.stmt is func.body[-1].body[0] for buffer in accesses.escapes)


@pytest.mark.parametrize(("opt", "interpret"), [(0, False), (1, False), (1, True)])
def test_calls_are_traced_and_checked_by_buffer_and_not_by_arena(opt, interpret):
    stray = 'T.call_extern("int32", "stray", c.access_ptr("w", offset=2, extent=4))'
    lines = ["z = new", "y = new", "z <- X", "y <- z", "X <- y", "a = new", "c = new", "a <- X", "c <- X"]
    module = ShareStorage()(parse(program("\n".join([*lines, KEEP, stray, "Y <- c"]))))
    assert len(seats(module.entry())) == 4

    def overrun(view):
        from numpy.lib.stride_tricks import as_strided

        as_strided(view, (5,))[:] = 1

    trace, compilation, machine = [], Compilation(Options(opt=opt)), Machine(interpret=interpret)
    externs = Externs({**LIBS, "stray": overrun}, trace=trace.append, check=True)
    with pytest.raises(TircError, match=r"stray wrote c\[6\], but its access pointer promised c\[2:6\] w"):
        compilation.load(compilation.prepare(module, machine), machine, externs)(*arguments(module))
    assert trace[0].endswith("f(&a[3])")


def keeping_kernels():
    kept = []
    return {
        "keep": lambda source: kept.append(source) or 0,
        "scribble": lambda target: target.fill(5),
        "fetch": lambda target: np.copyto(target, kept[-1][:16]),
    }


@pytest.mark.parametrize("opt", [0, 1])
@pytest.mark.parametrize("size", [16, 4096])
@pytest.mark.parametrize("in_functions", [False, True])
def test_a_kept_pointer_outlasts_the_scope_of_its_temporary(in_functions, size, opt):
    new = f'T.alloc_buffer(({size},), "int32")'
    bodies = {
        "submit": f'a = {new}\nfor i in range({size}):\n    a[i] = i * i\nT.call_extern("int32", "keep", a.data)',
        "other": f'b = {new}\nT.call_extern("int32", "scribble", b.access_ptr("w"))',
    }
    helpers = [f"@T.prim_func(private=True)\n{inside(f'def {name}():', it)}" for name, it in bodies.items()]
    steps = [f"M.{name}()" if in_functions else inside("if Y[0] > -9:", it) for name, it in bodies.items()]
    main = program("\n".join([*steps, 'T.call_extern("int32", "fetch", Y.access_ptr("w"))']))
    text = "@I.ir_module\n" + inside("class M:", *helpers, main)
    assert run_native(text, libs=keeping_kernels(), opt=opt)[1].tolist() == [i * i for i in range(16)]
