"""The comment at the top of a file of PTX, which says how to launch its kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tirc import __version__
from tirc.backend.cuda.alignment import ALIGNED
from tirc.backend.cuda.program import Entry, Program, passed_as
from tirc.ir import VOID, AddressOf, Buffer, Call, Callee, Data, Evaluate, Expr, Module, Stmt
from tirc.ir.build import integer
from tirc.ir.rewrite import map_statements
from tirc.passes.gpu.form import is_device_function, is_kernel

_RULES = f"""\
Load this with cuModuleLoadData, and do what the host code below does, on one stream. There,
    T.call_extern("void", "NAME", grid x, grid y, grid z, parameters...)
stands for cuLaunchKernel of NAME, with the block and the dynamic shared memory that are listed
here. Skip a launch whose grid is empty. T.alloc_buffer is cuMemAlloc. Every array is device memory,
a dense one starts at a multiple of {ALIGNED} bytes, and one that is written overlaps no other."""
_STATUS = """\
`status` points to an int32 on the device that is 0 before the launches. After them, it is 0 or:"""


def with_listing(program: Program) -> str:
    lines = [
        f"{program.func.name} for {program.device.name}, from tirc {__version__}.",
        "",
        *_RULES.splitlines(),
        "",
    ]
    lines += (line for entry in program.entries.values() for line in _described(entry))
    if program.failures:
        lines += ["", _STATUS]
        for number, failure in enumerate(program.failures, 1):
            lines.append(
                f"    {number}: {f'line {failure.span.line}: ' if failure.span else ''}{failure.message}"
            )
    lines += ["", *str(_host_code(program)).splitlines()]
    # ptxas takes only ASCII, and a user's text must not end the comment.
    plain = ("".join(it if " " <= it <= "~" else ascii(it)[1:-1] for it in line) for line in lines)
    return "".join(f"// {line}".rstrip("\\ ") + "\n" for line in plain) + "\n" + program.ptx


def _described(entry: Entry) -> Iterator[str]:
    params = [
        f"{it.dtype}* {it.name}" if isinstance(it, Buffer) else f"{passed_as(it)} {it.name}"
        for it in entry.params
    ]
    yield f"{entry.name}({', '.join([*params, *['int32* status'] * entry.may_fail])})"
    yield f"    block {entry.block}, dynamic shared memory {entry.shared_bytes} bytes"
    if entry.shared_bytes:
        yield "    first set its CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES to that"


def _host_code(program: Program) -> Module:
    def launch(stmt: Stmt) -> Iterable[Stmt]:
        if (entry := program.entries.get(stmt)) is None:
            return () if is_kernel(stmt) else (stmt,)
        args = (_first_element(it) if isinstance(it, Buffer) else it for it in entry.params)
        return (Evaluate(Call(Callee.EXTERN, entry.name, (*entry.grid, *args), VOID)),)

    hosts = (it for it in program.module.functions if not is_device_function(it))
    functions = tuple(replace(it, body=map_statements(it.body, launch), attrs=()) for it in hosts)
    return Module(functions, "Module" if len(functions) > 1 else None)


def _first_element(buffer: Buffer) -> Expr:
    return Data(buffer) if buffer.offset is None else AddressOf(buffer, (integer(0),) * len(buffer.shape))
