"""A graph's call of an extern kernel, as the call that the shim binds.

Each tensor is an access pointer to all of it, valid for that call only. Inputs can only be read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tirc.ir import VOID, AccessPtr, Buffer, Call, Callee, Expr
from tirc.ir.graph import CallOut, Invoke, Operand, Value
from tirc.ir.graph_types import product, size, tensor_of, type_of


def _declared(operand: Operand) -> Buffer | Expr:
    if isinstance(type_ := type_of(operand), Expr):
        return type_
    tensor = tensor_of(operand)
    return Buffer(operand.name if isinstance(operand, Value) else "tensor", tensor.dtype, tensor.shape)


def extern_call(
    call: CallOut | Invoke, args: Sequence[Operand], meaning: Callable[[Operand], Buffer | Expr] = _declared
) -> Call:
    inputs = call.inputs if isinstance(call, Invoke) else len(call.args)
    passed = [
        AccessPtr(it, it.dtype, size(0), product(it.shape), 1 if place < inputs else 3)
        if isinstance(it, Buffer)
        else it
        for place, it in enumerate(map(meaning, args))
    ]
    return Call(Callee.EXTERN, call.callee, tuple(passed), VOID, call.span)
