"""Calling a function of a module from Python."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from tirc.backend.arguments import bind_arguments
from tirc.backend.interpreter.arithmetic import from_python
from tirc.backend.interpreter.memory import Address, Exposed, Storage
from tirc.backend.interpreter.statements import Program
from tirc.backend.interpreter.undefined import known
from tirc.backend.shim import Externs
from tirc.backend.sizes import evaluate
from tirc.errors import TircError
from tirc.ir import HANDLE, Buffer, DType, Module, Var
from tirc.ir.rewrite import deep


class Interpreter:
    """Runs the entry of `module`. A call writes its arrays in place, and gives what the function returns.

    A missing kernel is an error here, and any fault of the program is an error from the call.
    """

    translation: ClassVar[type[Program]] = Program

    def __init__(self, module: Module, entry: str | None = None, externs: Externs | None = None) -> None:
        self.module = module
        self.func = module.entry(entry)
        self._sizes = self.func.sizes
        with deep, np.errstate(all="ignore"):
            self._program = self.translation(module, self.func, externs or Externs())

    def __call__(self, *args: object) -> object:
        with deep, np.errstate(all="ignore"):
            values = bind_arguments(self.module, self.func, args)
            exposed = Exposed()
            operands = [
                _operand(param, arg, values) for param, arg in zip(self.func.params, args, strict=True)
            ]
            try:
                result = self._program.run(exposed, *operands, *[values[size] for size in self._sizes])
            except TircError as error:
                notes = (*error.diagnostic.notes, *self._program.source.iteration(error))
                error.diagnostic = error.diagnostic._replace(notes=notes)
                raise
        if not isinstance(result, tuple) or result[0] is None:
            return None
        if isinstance(result[0], list):
            return [self._result(lane, self.func.returns.scalar) for lane in result[0]]
        return self._result(result[0], self.func.returns)

    def _result(self, value: Address | float, dtype: DType) -> float:
        value = known(value, "the result", self.func.span)
        if isinstance(value, Address):
            return value.number
        return float(value) if dtype.is_float else bool(value) if dtype.is_bool else int(value)


def _operand(param: Buffer | Var, arg: object, values: Mapping[Var, int | float]) -> object:
    if isinstance(param, Buffer):
        assert isinstance(arg, np.ndarray)
        offset = 0 if param.offset is None else evaluate(param.offset, values)
        return Address(Storage.of_array(arg), -offset * param.dtype.bytes)
    if param.dtype is not HANDLE:
        return from_python(values[param], param.dtype)
    if isinstance(arg, np.ndarray):
        return Address(Storage.of_array(arg), 0)
    return Address(None, int(values[param]))
