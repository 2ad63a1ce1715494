"""Calls with effects: of the module's other functions, and of extern kernels."""

from __future__ import annotations

from itertools import combinations
from time import CLOCK_MONOTONIC

from tirc.backend.llvm.arena import REGION
from tirc.backend.llvm.dot import DOT, dot
from tirc.backend.llvm.emit import F16, I8, I32, I64, PTR, Symbol, Type, Value, const
from tirc.backend.llvm.expressions import Expressions
from tirc.backend.llvm.layouts import Layout, bind_sizes, stated_sizes, surely_fits, whole_buffers
from tirc.backend.llvm.operators import any_lane, from_memory, memory_type, resize, to_memory
from tirc.backend.llvm.unit import Overlaps
from tirc.backend.shim import Site
from tirc.backend.shim.pointers import origin
from tirc.ir import HANDLE, VOID, AccessPtr, Buffer, Call, Callee, Data, DType, Expr, PrimFunc, Var
from tirc.ir.intrinsics import CLOCK
from tirc.ir.rewrite import substitute


def signature(func: PrimFunc) -> list[Type]:
    """A scalar or the address of the first element for each parameter; the sizes; where a result goes."""
    names = (*func.params, *func.sizes)
    types = [PTR if isinstance(name, Buffer) else memory_type(name.dtype) for name in names]
    return types if func.returns is VOID else [*types, PTR]


def constant_address(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"


class Calls(Expressions):
    def function(self, func: PrimFunc, overlaps: Overlaps) -> Symbol:
        raise NotImplementedError

    def call(self, call: Call, mask: Value | None) -> Value:
        if mask is not None:
            zero = self.fn.const(memory_type(call.dtype), 0)
            return self.either(
                any_lane(mask), lambda: self.call(call, None), lambda: from_memory(zero, call.dtype)
            )
        if call.callee is Callee.INTRINSIC and call.name == DOT:
            total, a, b = (self.value(arg) for arg in call.args)
            return dot(self.target, total, a, b, call.args[1].dtype, call.args[2].dtype)
        if call.callee is Callee.INTRINSIC and call.name == CLOCK:
            return self._now()
        if call.callee is Callee.INTRINSIC:  # a hint
            return self.fn.const(I32, 0)
        args = [self.value(arg) for arg in call.args]
        result = self._internal(call, args) if call.callee is Callee.FUNCTION else self._extern(call, args)
        self.after_effect()
        return result

    def _now(self) -> Value:
        fn, parts = self.fn, self.fn.alloca(I64, 2)
        fn.call(fn.module.declare("clock_gettime", I32, [I32, PTR]), CLOCK_MONOTONIC, parts)
        return fn.load(I64, parts) * 1_000_000_000 + fn.load(I64, fn.gep(I64, parts, 1))

    def _internal(self, call: Call, args: list[Value]) -> Value:
        fn, func = self.fn, self.unit.source.entry(call.name)
        given = dict(zip(func.params, zip(call.args, args, strict=True), strict=True))
        scalars = {param: value for param, (_, value) in given.items() if isinstance(param, Var)}
        whole = whole_buffers(func, call.args)
        binding = bind_sizes(self, func, scalars, {param: self._layout(b) for param, b in whole.items()})
        if not surely_fits(self.facts, func, call.args):
            message = f"the arguments do not fit the parameters of {func.name}"
            self.refuse_if(binding.refused, message, call.span)

        passed = {param: to_memory(value) for param, (_, value) in given.items()}
        for param in func.buffers:
            if param in whole:
                passed[param] = self.memories[whole[param]].first
            elif param in binding.offsets:
                passed[param] = self.advance(passed[param], param.dtype, binding.offsets[param])
        callee = self.function(func, self._overlaps([given[param][0] for param in func.buffers]))

        type = memory_type(func.returns)
        places = [] if func.returns is VOID else [fn.alloca(type)]
        for place in places:
            fn.store(const(type, 0), place)
        context = self.worker
        if self.arena:
            context, need = fn.alloca(REGION), self.unit.needs[callee]
            need = need._replace(bytes=substitute(need.bytes, stated_sizes(func, call.args)))
            self.arena.lend(context, need, 1, call.span)
        status = fn.call(callee, context, *passed.values(), *binding.sizes, *places)
        self.leave_if(status.ne(0), status)
        return from_memory(fn.load(type, places[0]), func.returns) if places else status

    def _overlaps(self, pointers: list[Expr]) -> Overlaps:
        if self.storages.launches:
            return tuple(range(len(pointers)))
        tags = [storage.tag if (storage := self.storage(pointer)) else "" for pointer in pointers]
        groups = list(range(len(pointers)))
        for i, j in combinations(range(len(pointers)), 2):
            whole = [arg.buffer for arg in (pointers[i], pointers[j]) if isinstance(arg, Data) and arg.whole]
            if tags[i] == tags[j] and (len(whole) < 2 or self.storages.overlap(*whole)):
                kept, merged = sorted((groups[i], groups[j]))
                groups = [kept if group == merged else group for group in groups]
        return tuple(group if tag else None for group, tag in zip(groups, tags, strict=True))

    def _layout(self, buffer: Buffer) -> Layout:
        offset = self.fn.const(I64, 0) if buffer.offset is None else self.index(buffer.offset)
        return Layout([self.index(n) for n in buffer.shape], [self.index(s) for s in buffer.strides], offset)

    def _extern(self, call: Call, args: list[Value]) -> Value:
        externs = self.unit.options.externs
        if externs is None:
            self.unit.undefined.append((call, [origin(arg, self.pointers) for arg in call.args]))
            return self._through_c(call, args, None)
        site = externs.bind(call, self.pointers)
        self.unit.sites.append(site)
        if not site.direct:
            return self._through_shim(call, args, site)
        self._count(site, 1)
        result = self._through_c(call, args, site.address)
        self._count(site, -1)
        return result

    def _count(self, site: Site, change: int) -> None:
        if site.counter:
            self.fn.emit(I32, f"atomicrmw add ptr {constant_address(site.counter)}, i32 {change} seq_cst")

    def _through_c(self, call: Call, args: list[Value], address: int | None) -> Value:
        fn, dtype = self.fn, call.dtype
        passed = [self._to_c(value, arg.dtype) for value, arg in zip(args, call.args, strict=True)]
        result, types = F16 if dtype.is_half else memory_type(dtype), [value.type for value in passed]
        if address is None:
            callee = fn.module.declare(call.name, result, types, "nobuiltin")
        else:
            callee = Symbol(constant_address(address), result, types)
        return from_memory(fn.bitcast(fn.call(callee, *passed), memory_type(dtype)), dtype)

    def _to_c(self, value: Value, dtype: DType) -> Value:
        if dtype.is_half:  # both kinds travel in the low bits of a float register
            return self.fn.bitcast(value, F16)
        value = resize(value, I32, dtype.kind == "int") if value.type.bits < 32 else value
        # RISC-V extends the sign of any 32-bit integer, even an unsigned one.
        return resize(value, I64, True) if value.type is I32 and self.target.is_riscv else value

    def _through_shim(self, call: Call, args: list[Value], site: Site) -> Value:
        fn, fields = self.fn, []
        for arg, value in zip(call.args, args, strict=True):
            fields.append(to_memory(value))
            if arg.dtype is HANDLE:
                storage = self.storage(arg)
                arg = origin(arg, self.pointers)
                extent = self.index(arg.extent) * arg.element.bytes if isinstance(arg, AccessPtr) else None
                fields += extent or const(I64, 0), *(storage.limits if storage else [const(PTR, 0)] * 2)
        frame = fn.alloca(I64, site.slots)
        for slot, field in enumerate(fields, 1):
            fn.store(field, fn.gep(I64, frame, slot))
        self.fail_if(fn.call(Symbol(constant_address(site.address), I32, [PTR]), frame).ne(0), site)
        return from_memory(fn.load(I8 if call.dtype is VOID else memory_type(call.dtype), frame), call.dtype)
