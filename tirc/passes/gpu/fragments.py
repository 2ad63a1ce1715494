"""Whether the wmma calls of a kernel can become tensor-core instructions.

Hardware spreads a fragment over the registers of a warp, in an order that it does not tell. So only wmma
calls may touch one, each in the role that its scope names, and the 32 threads along x make them together.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.access import Access, Accesses, Site, accesses_of
from tirc.analysis.layout import element_count
from tirc.arith import ZERO, Facts, to_expr
from tirc.arith.linear import vars_of
from tirc.errors import Diagnostic, note
from tirc.ir import INT32, Buffer, Call, Data, Expr, PrimFunc, Var, wmma
from tirc.ir.build import binary, integer
from tirc.ir.collective import X
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.gpu.binding import Bindings

MATRIX_A: Final = "wmma.matrix_a"
MATRIX_B: Final = "wmma.matrix_b"
#: The type of both operands, with that of the accumulator.
_PRODUCTS: Final = frozenset(
    {
        ("float16", "float16"),
        ("float16", "float32"),
        ("bfloat16", "float32"),
        ("int8", "int32"),
        ("uint8", "int32"),
    }
)
#: In bytes, what the distance between a tile's rows is a multiple of.
_ROW_ALIGN: Final = 16
_BFLOAT_CAPABILITY: Final = 80


def tile_alignment(call: Call) -> int:
    """In bytes, what the address of the tile that `call` loads or stores is a multiple of."""
    return min(32, wmma.SIDE * wmma.fragments(call)[0][0].buffer.dtype.bytes)


def objection(bindings: Bindings, private: Container[Buffer], context: Context) -> Diagnostic | None:
    """The first reason why they cannot."""
    accesses = bindings.accesses
    layouts: dict[Buffer, set[str]] = {}
    for site in accesses.sites:
        if (call := wmma.wmma_call(site.stmt)) is None:
            continue
        held = [pointer.buffer for pointer, _ in wmma.fragments(call)]
        stated = wmma.stated_layouts(call)
        for buffer, layout in zip(held[1:] if call.name == wmma.MMA else held, stated, strict=False):
            if buffer.scope != wmma.ACCUMULATOR:
                layouts.setdefault(buffer, set()).add(layout)
        reasons = [
            *(_unfit(accesses, it, private) for it in held),
            *(
                f"{it.name} is used both as row_major and as col_major"
                for it in held
                if len(layouts.get(it, ())) > 1
            ),
            f"it differs between the threads along {X}" if X in bindings.deciding(site.stmt) else None,
            _unsupported(call, held, context),
        ]
        if call.name in (wmma.LOAD, wmma.STORE):
            (access,) = (it for it in accesses.all if it.site is site and it.node is call.args[5])
            reasons.append(_misplaced(call, access, private))
        if reason := next(filter(None, reasons), None):
            return note(reason, call.span)
    return None


def _unfit(accesses: Accesses, buffer: Buffer, private: Container[Buffer]) -> str | None:
    if buffer not in private:
        return f"{buffer.name} is not a temporary of one warp"
    dtypes = {pair[buffer.scope == wmma.ACCUMULATOR] for pair in _PRODUCTS}
    if buffer.scope not in (MATRIX_A, MATRIX_B, wmma.ACCUMULATOR) or str(buffer.dtype) not in dtypes:
        return f'tensor cores have no fragments of {buffer.dtype} in the scope "{buffer.scope}"'
    if Facts().index(element_count(buffer)).value is None or buffer.layout != buffer.shape:
        return f"{buffer.name} is not a fixed number of fragments"
    uses = [*(it.site for it in accesses.of[buffer]), *accesses.mentions[buffer]]
    if not all(wmma.wmma_call(site.stmt) for site in uses):
        return f"{buffer.name} is also used element by element"
    return None


def _unsupported(call: Call, held: list[Buffer], context: Context) -> str | None:
    if held[0].dtype.kind == "bfloat" and context.device and context.device.capability < _BFLOAT_CAPABILITY:
        return f"those of {context.device.name} have no bfloat16"
    if call.name == wmma.STORE and held[0].scope != wmma.ACCUMULATOR:
        return "only an accumulator can be stored"
    if call.name != wmma.MMA:
        return None
    d, a, b, c = held
    if [it.scope for it in held] != [wmma.ACCUMULATOR, MATRIX_A, MATRIX_B, wmma.ACCUMULATOR]:
        return "the scopes of its fragments do not say their roles"
    if a.dtype is not b.dtype or c.dtype is not d.dtype or (str(a.dtype), str(d.dtype)) not in _PRODUCTS:
        return f"tensor cores do not add products of {a.dtype} and {b.dtype} into {d.dtype}"
    return (
        "--strict-float keeps the order and rounding of its terms"
        if context.strict_float and d.dtype.is_float
        else None
    )


def _misplaced(call: Call, access: Access, private: Container[Buffer]) -> str | None:
    name, facts = access.buffer.name, access.site.facts
    if access.storage in private or wmma.is_fragment(access.storage):
        return f"{name} is neither shared nor global memory"
    if facts.modulo(access.place.start, tile_alignment(call)) != ZERO:
        return f"the tile is not known to start at a multiple of {tile_alignment(call)} bytes into {name}"
    stride = facts.index(call.args[6])
    if facts.modulo(stride * access.place.frame.dtype.bytes, _ROW_ALIGN) != ZERO:
        return f"the rows of {name} are not known to be a multiple of {_ROW_ALIGN} bytes apart"
    if stride.value is not None and not 0 <= stride.value <= INT32.limits[1]:
        return f"the rows of {name} are too far apart, or run backwards"
    return None


def with_own_fragments(func: PrimFunc) -> PrimFunc:
    """Each thread's fragments counted from its first, and none of the other warps'.

    A buffer that was declared for all warps has numbers such as `ty * 2 + i`, which no register has.
    """
    if not any(map(wmma.wmma_call, statements(func.body))):
        return func
    accesses, renumberer = accesses_of(func), _Renumberer()
    for buffer, sites in accesses.mentions.items():
        calls = [(site, call) for site in sites if (call := wmma.wmma_call(site.stmt))]
        if wmma.is_fragment(buffer) and buffer in accesses.declarations and len(calls) == len(sites):
            renumberer.add(buffer, accesses.declarations[buffer].facts.scope, calls)
    return renumberer.func(func)


class _Renumberer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        #: Of each new buffer, the number that its first fragment had.
        self._firsts: dict[Buffer, Expr] = {}

    def add(self, buffer: Buffer, fixed: frozenset[Var], calls: Sequence[tuple[Site, Call]]) -> None:
        """`fixed` are the variables that keep their values for as long as `buffer` lives."""
        numbers = [
            (site.facts, site.facts.index(number))
            for site, call in calls
            for pointer, number in wmma.fragments(call)
            if pointer.buffer is buffer
        ]
        parts = [(facts, *it.split(lambda atom, _: vars_of(atom) <= fixed)) for facts, it in numbers]
        if len({base for _, base, _ in parts}) != 1 or any(it.volatile for _, it in numbers):
            return
        facts, base, _ = parts[0]
        low = min(facts.lower(rest) for facts, _, rest in parts)
        elements = (max(facts.upper(rest) for facts, _, rest in parts) - low + 1) * wmma.SIDE**2
        if base.terms and elements <= (Facts().index(element_count(buffer)).value or 0):
            self.buffers[buffer] = own = replace(buffer, shape=(integer(elements),))
            self._firsts[own] = to_expr(base + low, facts)

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if not isinstance(expr, Call) or expr.name not in wmma.CALLS:
            return expr
        args, ahead = list(expr.args), 1 if expr.name == wmma.MMA else 4
        for at, pointer in enumerate(expr.args):
            if isinstance(pointer, Data) and pointer.buffer in self._firsts:
                args[at + ahead] = binary("-", args[at + ahead], self._firsts[pointer.buffer])
        return expr.with_args(tuple(args))
