"""Running programs in tests. A transformation is right if the program gives the same before and after."""

import re
from dataclasses import replace
from textwrap import dedent, indent

import numpy as np

from tirc.backend.inputs import random_arguments
from tirc.backend.interpreter import Interpreter
from tirc.backend.shim import Externs
from tirc.ir import Module
from tirc.ir.equal import equal
from tirc.passes.base import Context
from tirc.syntax import parse


def as_module(program):
    return parse(program) if isinstance(program, str) else program


def arguments(program, *, given=None, sizes=None, seed=0):
    """They depend on the signature alone, so that a program and what is made of it get the same."""
    func = replace(as_module(program).entry(), body=())
    return random_arguments(Module((func,)), func, given or {}, sizes or {}, seed)


def interpret(program, *, libs=(), **inputs):
    """The arguments after a run of the interpreter."""
    args = arguments(program, **inputs)
    Interpreter(as_module(program), None, Externs(libs))(*args)
    return args


def run_native(program, *, libs=(), opt=1, threads=2, strict_float=True, **inputs):
    """The arguments after a run of the compiled program."""
    import tirc

    args = arguments(program, **inputs)
    tirc.compile(as_module(program), opt=opt, threads=threads, libs=libs, strict_float=strict_float)(*args)
    return args


def assert_equal_arrays(expected, actual, *, tolerance=0, message=""):
    for want, got in zip(expected, actual, strict=True):
        if tolerance and np.asarray(want).dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=message)
        else:
            np.testing.assert_array_equal(got, want, err_msg=message)


def assert_same_meaning(before, after, *, tolerance=0, **inputs):
    expected, actual = interpret(before, **inputs), interpret(after, **inputs)
    assert_equal_arrays(expected, actual, tolerance=tolerance, message=f"{before}\n{after}")


def assert_round_trips(module):
    assert equal(parse(str(module)), module), str(module)


def transform(program, *passes, context=None, **inputs):
    """The program after `passes`, each of which must keep its results and survive printing."""
    before = module = as_module(program)
    for step in passes:
        previous, module = module, step(module, context or Context())
        if module is not previous:
            assert_round_trips(module)
            assert_same_meaning(before, module, **inputs)
    return module


def kernel(params, body):
    """The text of a function `main`. A parameter `A: 4x8` is an int32 buffer; `A: nx8 float32` has a type."""
    declared = []
    for param in params.split(", "):
        name, spec = param.split(": ")
        dims, _, dtype = spec.partition(" ")
        shape = "".join(f"{extent}, " for extent in dims.split("x") if extent)
        declared.append(
            param if spec.startswith("T.") else f'{name}: T.Buffer(({shape}), "{dtype or "int32"}")'
        )
    sizes = "".join(
        f'{name} = TypeVar("{name}")\n' for name in "nm" if re.search(rf"[ x]{name}(x|\b(?!:))", params)
    )
    return f"{sizes}@T.prim_func\ndef main({', '.join(declared)}):\n{indent(dedent(body).strip(), '    ')}\n"
