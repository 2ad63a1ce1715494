"""A module in the lowered GPU form as one text of PTX, with an entry for each kernel.

An entry takes the address of each buffer that its kernel needs from the host, and then each scalar, with
sizes and indices as int64. If it makes checks, it also takes the address of an int32 that holds 0, where
the first thread to fail leaves the number of its failure.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from tirc.analysis.access import Accesses, Site, first_barrier
from tirc.analysis.effects import called_by, written_params
from tirc.arith import Facts
from tirc.backend.cuda import nvptx
from tirc.backend.cuda.alignment import Alignments, promised
from tirc.backend.cuda.code import DeviceCode
from tirc.backend.cuda.copies import unhurried
from tirc.backend.llvm.emit import I32, I64, PTR, VOID, Function, Value
from tirc.backend.llvm.operators import memory_type
from tirc.backend.llvm.storages import Launcher
from tirc.backend.llvm.unit import Options, Unit
from tirc.errors import Diagnostic, TircError
from tirc.ir import (
    HANDLE,
    INT64,
    Buffer,
    Call,
    Callee,
    DType,
    Evaluate,
    Expr,
    Module,
    PrimFunc,
    Stmt,
    Var,
    wmma,
)
from tirc.ir.build import int_value, integer
from tirc.ir.collective import THREAD_AXES
from tirc.ir.rewrite import deep
from tirc.passes.base import Context
from tirc.passes.expand_wmma import ExpandWmma
from tirc.passes.gpu.device import STATIC_SHARED_BYTES, Device
from tirc.passes.gpu.fit_device import shared_layout
from tirc.passes.gpu.form import GRID_AXES, Kernel, is_device_function, is_kernel, kernel_of
from tirc.passes.gpu.fragments import tile_alignment
from tirc.passes.gpu.outline import Host

#: The first device that copies to shared memory without a register in between.
_ASYNC_CAPABILITY: Final = 80
_SHARED_ALIGN: Final = 128
#: A launch takes 4 KiB of parameters. None has over 8 bytes, and the address of the status may follow.
_MAX_PARAMS: Final = 4096 // 8 - 1


class Entry(NamedTuple):
    name: str
    #: Both are x, y and z.
    grid: tuple[Expr, ...]
    block: tuple[int, ...]
    params: tuple[Buffer | Var, ...]
    #: What the launch must ask for. Memory that the PTX itself declares does not count.
    shared_bytes: int
    may_fail: bool


class Program(NamedTuple):
    """`func` is the host function of `module` to start with, and `failures` says what each status means."""

    module: Module
    func: PrimFunc
    device: Device
    ptx: str
    entries: Mapping[Stmt, Entry]
    failures: tuple[Diagnostic, ...]


def passed_as(param: Buffer | Var) -> DType:
    if isinstance(param, Buffer):
        return HANDLE
    return INT64 if param.exact and param.dtype.is_index else param.dtype


class _Given(NamedTuple):
    """What every call promises of a host function's buffers."""

    alignments: dict[Buffer, int]
    are_apart: bool  # whether one that is written overlaps no other


@deep
def generate(module: Module, func: PrimFunc, device: Device, *, strict_float: bool = False) -> Program:
    if is_device_function(func):
        message = f"{func.name} returns a value or is only for kernels to call, so it cannot be launched"
        raise TircError(message, func.span, hint="store its result in a buffer")
    generator = _Generator(module, device, strict_float)
    given = {func.name: _Given({it: promised(it) for it in func.buffers}, True)}
    for host in _callers_first(module, func):
        generator.add(host, given)
    failures = tuple(it for it in generator.unit.failures if isinstance(it, Diagnostic))
    return Program(
        module, func, device, nvptx.ptx(str(generator.unit.module), device), generator.entries, failures
    )


def _callers_first(module: Module, func: PrimFunc) -> list[PrimFunc]:
    finished: dict[str, PrimFunc] = {}

    def visit(caller: PrimFunc) -> None:
        for name in reversed(called_by([caller])):
            if name not in finished and not is_device_function(callee := module.entry(name)):
                visit(callee)
        finished[caller.name] = caller

    visit(func)
    return list(finished.values())[::-1]


class _Generator:
    def __init__(self, module: Module, device: Device, strict_float: bool) -> None:
        options = Options(nvptx.target_of(device), strict_float=strict_float)
        self.unit: Final = Unit(module, options, nvptx.new_module(device))
        self.entries: Final[dict[Stmt, Entry]] = {}
        self._module, self._device = module, device
        self._stems: Counter[str] = Counter()

    def add(self, func: PrimFunc, given: dict[str, _Given]) -> None:
        """Adds the kernels of a host function, and to `given` what its calls promise."""
        accesses, host = Accesses(func), Host(func)
        alignments, are_apart = Alignments(accesses, given[func.name].alignments), given[func.name].are_apart
        for site in (it for it in accesses.sites if not any(map(is_kernel, it.path))):
            stmt = site.stmt
            if (kernel := kernel_of(stmt)) is None:
                host.declare(stmt)
            elif kernel.block:
                outline = host.outlined(stmt)
                known = all(accesses.places[it].storage is it for it in outline.buffers)
                has_handles = any(isinstance(it, Var) and it.dtype is HANDLE for it in outline.params)
                own = {it: alignments.of_element(it, site.facts) for it in outline.buffers}
                self.entries[stmt] = self._entry(
                    outline, site, _Given(own, are_apart and known and not has_handles)
                )
            if (
                isinstance(stmt, Evaluate)
                and isinstance(call := stmt.value, Call)
                and call.callee is Callee.FUNCTION
            ):
                own, was_apart = given.get(call.name, _Given({}, True))
                for param, arg in zip(self._module.entry(call.name).params, call.args, strict=True):
                    if isinstance(param, Buffer):
                        found = alignments.of_argument(param, arg, site.facts)
                        own[param] = min(own.get(param, found), found)
                given[call.name] = _Given(own, was_apart and isinstance(func, Launcher))

    def _name(self, func: PrimFunc) -> str:
        stem = re.sub(r"\W", "_", func.name, flags=re.ASCII) + "_kernel"
        number = self._stems[stem]
        self._stems[stem] += 1
        return f"{stem}_{number}" if number else stem

    def _entry(self, func: PrimFunc, launch: Site, given: _Given) -> Entry:
        """`func` is an outlined kernel."""
        if len(func.params) > _MAX_PARAMS:
            message = f"this kernel needs {len(func.params):,} arguments, but a launch takes {_MAX_PARAMS}"
            raise TircError(message, func.span, hint="split it, or put several arrays in one")
        module, name, facts = self.unit.module, self._name(func), _ranges(func, launch.facts)
        if not _has_aligned_tiles(Accesses(func, facts), given.alignments):
            func = ExpandWmma().run(func, Context())
        kernel, types = kernel_of(func.body[-1]), [memory_type(passed_as(it)) for it in func.params]
        assert kernel is not None
        body = module.define(self.unit.unique("body"), I64, types, "internal", "alwaysinline")
        barrier = module.define(self.unit.unique("barrier"), VOID, [], "internal", "alwaysinline")
        overlaps = tuple(at if given.are_apart else None for at in range(len(func.buffers)))

        code = DeviceCode(self.unit, body, func, overlaps, facts)
        code.alignments, code.barrier = Alignments(code.accesses, given.alignments), barrier.symbol
        code.shared, dynamic_bytes = self._shared(kernel, name)
        if self._device.capability >= _ASYNC_CAPABILITY:
            code.unhurried = unhurried(code.accesses, kernel)
        code.run(func, overlaps, body.params, None)
        _wait(barrier, code)

        extents = {loop.thread: loop.stop for loop in (*kernel.grid, *kernel.block)}
        grid = tuple(extents.get(axis, integer(1)) for axis in GRID_AXES[::-1])
        block = tuple(int_value(extents.get(axis)) or 1 for axis in THREAD_AXES[::-1])
        bounds = ",".join(map(str, block))
        notes = [*self._promises(func, kernel, given), *[""] * code.may_fail]
        fn = module.define(
            name, VOID, [*types, *[PTR] * code.may_fail], "ptx_kernel", f'"nvvm.reqntid"="{bounds}"', notes
        )
        status = fn.call(body.symbol, *fn.params[: len(types)]).cast("trunc", I32)
        if code.may_fail:
            with fn.if_(status.ne(0), likely=False):
                fn.emit(
                    I32, f'cmpxchg {fn.params[-1]}, i32 0, {status} syncscope("device") monotonic monotonic'
                )
        fn.ret()
        return Entry(name, grid, block, func.params, dynamic_bytes, code.may_fail)

    def _promises(self, func: PrimFunc, kernel: Kernel, given: _Given) -> Iterator[str]:
        """`noalias` would let LLVM move an access past a barrier, so memory that threads share has none."""
        shared = written_params(self._module, func) if first_barrier(kernel.body) else set()
        for param in func.params:
            if isinstance(param, Buffer):
                is_alone = given.are_apart and param not in shared
                yield f"align {given.alignments[param]}{' noalias' * is_alone}"
            else:
                yield ""

    def _shared(self, kernel: Kernel, name: str) -> tuple[dict[Buffer, Value], int]:
        """Where each of the block's allocations lies, and how many bytes the launch must add."""
        module, space = self.unit.module, nvptx.SHARED.text.removeprefix("ptr ")
        offsets, size = shared_layout(kernel)
        is_dynamic, symbol = size > STATIC_SHARED_BYTES, f"@{name}_shared"
        if is_dynamic:
            module.add(f"{symbol} = external {space} global [0 x i8], align {_SHARED_ALIGN}")
        elif offsets:
            module.add(f"{symbol} = internal {space} global [{size} x i8] undef, align {_SHARED_ALIGN}")
        pointer = nvptx.SHARED
        places = {
            it: Value(pointer, f"getelementptr (i8, {pointer} {symbol}, i64 {at})")
            for it, at in offsets.items()
        }
        return places, size * is_dynamic


def _ranges(func: PrimFunc, launch: Facts) -> Facts:
    """What is known of an outlined kernel's scalars, without the other variables of the host."""
    facts, (least, most) = Facts(), INT64.limits
    for var in func.params:
        if isinstance(var, Var) and var.dtype.is_int:
            low, high = launch.bounds(launch.index(var))
            facts = facts.size(var, max(low, least), min(high, max(most, var.dtype.limits[1])))
    return facts


def _has_aligned_tiles(accesses: Accesses, given: Mapping[Buffer, int]) -> bool:
    """The passes take each parameter to be aligned, which a call from another function may not keep to."""
    alignments = Alignments(accesses, given)
    return all(
        alignments.of_storage(access.storage) >= tile_alignment(call)
        for access in accesses.all
        if (call := wmma.wmma_call(access.site.stmt))
    )


def _wait(fn: Function, code: DeviceCode) -> None:
    """Fills in a kernel's barrier. Only the kind that is not "aligned" lets some of a warp have left."""
    if code.has_async_copies:
        fn.intrinsic("nvvm.cp.async.wait.all", VOID, overloads=())
    kind = "all" if code.may_fail else "aligned.all"
    fn.intrinsic(f"nvvm.barrier.cta.sync.{kind}", VOID, fn.const(I32, 0), overloads=())
    fn.ret()
