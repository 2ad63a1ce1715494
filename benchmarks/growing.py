"""Programs of any size, one kind for each way in which users' programs grow. `compiler.py` times them."""

import random
from collections.abc import Callable, Iterable
from textwrap import indent
from typing import NamedTuple

ROW = 'T.Buffer((64,), "int32")'
TENSOR = 'R.Tensor((64,), dtype="int32")'


class Program(NamedTuple):
    text: str
    schedule: str | None = None
    calls_externs: bool = False


def nested(header: str, *lines: str) -> str:
    return header + "\n" + indent("\n".join(lines), "    ")


def kernel(lines: Iterable[str], name: str = "main", params: str = f"X: {ROW}, Y: {ROW}") -> str:
    return nested(f"@T.prim_func\ndef {name}({params}):", *lines)


def loop(*lines: str) -> str:
    return nested("for i in range(64):", *lines)


def block(name: str, store: str) -> str:
    return loop(nested(f'with T.sblock("{name}"):', "v = T.axis.spatial(64, i)", store))


def module(kernels: Iterable[str], lines: Iterable[str], params: str = f"x0: {TENSOR}") -> Program:
    graph = nested(f"@R.function\ndef main({params}):", "cls = Module", *lines)
    return Program(nested("@I.ir_module\nclass Module:", *kernels, graph))


def layer(n: int) -> str:
    return kernel([block("Y", f"Y[v] = X[63 - v] + {n}")], f"layer{n}")


def call(n: int, argument: str) -> str:
    return f"R.call_tir(cls.layer{n}, ({argument},), out_ty={TENSOR})"


def chain(count: int, stage: Callable[[int], str]) -> str:
    """A kernel in which stage `n` fills the temporary `t{n}`."""
    temporaries = [f't{n} = T.alloc_buffer((64,), "int32")' for n in range(count)]
    first, last = block("t0", "t0[v] = X[v]"), block("Y", f"Y[v] = t{count - 1}[v]")
    return kernel([*temporaries, first, *map(stage, range(1, count)), last])


def functions(count: int) -> Program:
    """A graph that calls each of its kernels once."""
    calls = [f"x{n + 1} = {call(n, f'x{n}')}" for n in range(count)]
    return module(map(layer, range(count)), [*calls, f"return x{count}"])


def callees(count: int) -> Program:
    """A kernel that calls each of the others once."""
    kernels = [kernel([loop(f"Y[i] = Y[i] + X[i] * {n}")], f"add{n}") for n in range(count)]
    main = kernel(f"Module.add{n}(X, Y)" for n in range(count))
    return Program(nested("@I.ir_module\nclass Module:", *kernels, main))


def graph_calls(count: int) -> Program:
    calls = [f"x{n + 1} = {call(n % 4, f'x{n}')}" for n in range(count)]
    return module(map(layer, range(4)), [*calls, f"return x{count}"])


def graph_ifs(count: int) -> Program:
    """Layers that a flag may skip."""
    layers = [
        nested("if flag:", f"x{n + 1} = {call(0, f'x{n}')}") + "\n" + nested("else:", f"x{n + 1} = x{n}")
        for n in range(count)
    ]
    last = f"y = {call(0, f'x{count}')}"
    return module([layer(0)], [*layers, last, "return y"], f'x0: {TENSOR}, flag: R.Tensor((), dtype="bool")')


def stages(count: int) -> Program:
    return Program(chain(count, lambda n: block(f"t{n}", f"t{n}[v] = t{n - 1}[63 - v] + 1")))


def stages_in_place(count: int) -> Program:
    return Program(chain(count, lambda n: loop(f"t{n}[i] = t{n - 1}[i] + 1")))


def stages_with_skips(count: int) -> Program:
    def stage(n: int) -> str:
        earlier = max(n - random.Random(n).randint(2, 20), 0)
        return block(f"t{n}", f"t{n}[v] = t{n - 1}[63 - v] + t{earlier}[v]")

    return Program(chain(count, stage))


def access_pointers(count: int) -> Program:
    stage = 'T.call_extern("int32", "f", t{}.access_ptr("r"), t{}.access_ptr("w"))'
    return Program(chain(count, lambda n: stage.format(n - 1, n)), calls_externs=True)


def kept_pointers(count: int) -> Program:
    stage = 'T.call_extern("int32", "f", T.address_of(t{}[0]), T.address_of(t{}[0]))'
    return Program(chain(count, lambda n: stage.format(n - 1, n)), calls_externs=True)


def statements(count: int) -> Program:
    """A parallel loop whose body was unrolled by a generator."""
    stores = (f"Y[i, {n}] = X[i, {count - 1 - n}] + {n}" for n in range(count))
    rows = f'T.Buffer((64, {count}), "int32")'
    return Program(kernel([nested("for i in T.parallel(64):", *stores)], params=f"X: {rows}, Y: {rows}"))


def updates(count: int) -> Program:
    """Statements that all read and write one temporary."""
    stores = [f"t[{n % 64}] = t[{(7 * n + 1) % 64}] + X[{n % 61}]" for n in range(count)]
    return Program(
        kernel(['t = T.alloc_buffer((64,), "int32")', loop("t[i] = X[i]"), *stores, loop("Y[i] = t[i]")])
    )


def lets(count: int) -> Program:
    steps = [f"a{n + 1} = a{n} * 3 + X[(i + {n}) % 64]" for n in range(count)]
    return Program(kernel([loop("a0 = X[i]", *steps, f"Y[i] = a{count}")]))


def terms(count: int) -> Program:
    """A filter with its weights written out."""
    total = " + ".join(f"X[v + {n}] * T.float32({n % 17 + 0.5})" for n in range(count))
    params = f'X: T.Buffer(({count + 63},), "float32"), Y: T.Buffer((64,), "float32")'
    return Program(kernel([block("Y", f"Y[v] = {total}")], params=params))


def index_terms(count: int) -> Program:
    total = " + ".join(f"(i + {n}) // {n % 7 + 2}" for n in range(count))
    return Program(kernel([loop(f"Y[i] = X[({total}) % 64]")]))


def depth(count: int) -> Program:
    """Nested loops, of which all but six run once."""
    body = f"Y[{' + '.join(f'i{n} * {2**n}' for n in range(6))}] = X[i{count - 1}]"
    for n in reversed(range(count)):
        body = nested(f"for i{n} in range({2 if n < 6 else 1}):", body)
    return Program(kernel([body]))


def elifs(count: int) -> Program:
    cases = (nested(f"{'elif' if n else 'if'} X[i] == {n}:", f"Y[i] = {n * n}") for n in range(count))
    return Program(kernel([loop(*cases)]))


def ifs(count: int) -> Program:
    cases = (nested(f"if (i + {n}) % 64 < {n % 60 + 2}:", f"Y[i] = Y[i] + X[{n % 64}]") for n in range(count))
    return Program(kernel([loop(*cases)]))


def selects(count: int) -> Program:
    """A concatenation, as TVM writes it."""
    cases = "".join(f"T.if_then_else(v < {4 * n + 4}, X[v - {4 * n}], " for n in range(count))
    store = f"Y[v] = {cases}0{')' * count}"
    body = nested('with T.sblock("Y"):', f"v = T.axis.spatial({4 * count}, i)", store)
    params = f'X: {ROW}, Y: T.Buffer(({4 * count},), "int32")'
    return Program(kernel([nested(f"for i in range({4 * count}):", body)], params=params))


def parameters(count: int) -> Program:
    params = ", ".join(f"X{n}: {ROW}" for n in range(count + 1))
    return Program(
        kernel((block(f"X{n + 1}", f"X{n + 1}[v] = X{n}[v] + 1") for n in range(count)), params=params)
    )


def schedule_steps(count: int) -> Program:
    """Four steps for each of a chain of stages."""
    steps = [
        f'i, = sch.get_loops(sch.get_sblock("t{n}"))\no, v = sch.split(i, [None, 8])\nsch.vectorize(v)\n'
        for n in range(count // 4)
    ]
    return stages(count // 4)._replace(schedule="".join(steps))


def placements(count: int) -> Program:
    """Steps that stage a copy for one stage and inline the next, along a chain."""
    steps = [
        f'b = sch.get_sblock("t{n}")\no, _ = sch.split(sch.get_loops(b)[0], [None, 8])\n'
        f'sch.compute_at(sch.cache_read(b, 0, "local"), o)\nsch.compute_inline(sch.get_sblock("t{n + 1}"))\n'
        for n in range(1, count - 1, 3)
    ]
    return stages(count)._replace(schedule="".join(steps))


def scheduled_functions(count: int) -> Program:
    step = 'sch.work_on("layer{}")\no, v = sch.split(sch.get_loops("Y")[0], [None, 8])\nsch.vectorize(v)\n'
    return functions(count)._replace(schedule="".join(map(step.format, range(count))))


#: Each kind, with the smaller of the two sizes at which it is timed.
KINDS: dict[Callable[[int], Program], int] = {
    functions: 100,
    callees: 100,
    graph_calls: 200,
    graph_ifs: 100,
    stages: 100,
    stages_in_place: 100,
    stages_with_skips: 100,
    access_pointers: 200,
    kept_pointers: 200,
    statements: 200,
    updates: 200,
    lets: 300,
    terms: 300,
    index_terms: 100,
    depth: 10,
    elifs: 50,
    ifs: 100,
    selects: 20,
    parameters: 30,
    schedule_steps: 400,
    placements: 30,
    scheduled_functions: 50,
}
