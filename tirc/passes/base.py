"""What a pass is: a frozen dataclass whose typed fields are its command-line options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from tirc.errors import Diagnostic, Source, Span, TircError
from tirc.ir import Module, PrimFunc, Stmt
from tirc.ir.rewrite import deep, with_functions
from tirc.ir.walk import statements
from tirc.passes.hardware import Hardware

if TYPE_CHECKING:
    from tirc.passes.gpu.device import Device
    from tirc.schedule.state import Schedule


@dataclass
class Context:
    """What the passes of one compilation share."""

    strict_float: bool = False
    #: The bytes that a scope can hold, and the values of sizes to plan for. Both are by name.
    capacity: Mapping[str, int] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    #: The user's files of intrinsics, and whether descriptions stand in for implementations.
    intrin: tuple[Source, ...] = ()
    simulate: bool = False
    #: The entry function, if it is not the default one, and the names of its parameters that are constant.
    entry: str | None = None
    constants: frozenset[str] = frozenset()
    hardware: Hardware = field(default_factory=Hardware)
    #: The GPU to compile for. None stands for a CPU.
    device: Device | None = None
    #: The schedules that have been applied, by the user or by passes, in order.
    schedules: list[Schedule] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)
    _made: set[Diagnostic] = field(default_factory=set, init=False)

    def remark(self, span: Span | None, message: str, *notes: Diagnostic, hint: str | None = None) -> None:
        """Records what was not done, and why."""
        remark = Diagnostic("remark", message, span, notes, hint)
        if remark not in self._made:
            self._made.add(remark)
            self.remarks.append(remark)


class Pass:
    """Keeps a module's meaning, or raises TircError. The first line of its docstring is its summary."""

    name: ClassVar[str]

    def __call__(self, module: Module, context: Context | None = None) -> Module:
        with deep:
            return self.run_module(module, context or Context())

    def run_module(self, module: Module, context: Context) -> Module:
        return with_functions(module, [self.run(func, context) for func in module.functions])

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        raise NotImplementedError

    def require_no(self, func: PrimFunc, kind: type[Stmt], what: str, first: str) -> None:
        """Refuses a function that still has a statement of `kind`, and names the pass that removes it."""
        for stmt in statements(func.body):
            if isinstance(stmt, kind):
                raise TircError(f"{self.name} cannot take {what}", stmt.span, hint=f"run {first} first")
