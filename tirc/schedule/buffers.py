"""Naming one of a block's buffers, and putting another buffer in its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, get_args

from tirc.analysis.effects import written_params
from tirc.analysis.signature import signature
from tirc.errors import TircError, note
from tirc.ir import Block, Buffer, Expr, Let, Load, Match, Stmt, Store, Var, View
from tirc.ir.rewrite import Rewriter, update
from tirc.ir.walk import has_effects, is_pointer, subexprs
from tirc.schedule.state import Schedule
from tirc.schedule.tree import Cursor

Mode = Literal["read", "write"]
Indices = tuple[Expr, ...]


def require_steady_shape(sch: Schedule, buffer: Buffer) -> None:
    """A step that writes the shape of `buffer` again, somewhere else, must get the same numbers there."""
    sizes = (*buffer.shape, *buffer.strides)
    loaded = {it.buffer for it in subexprs(*sizes) if isinstance(it, Load)}
    if has_effects(*sizes) or (
        loaded and not loaded <= set(sch.func.buffers) - written_params(sch.module, sch.func)
    ):
        raise TircError(
            f"the shape of {buffer.name} comes from memory that may change",
            notes=[note("it is declared here", buffer.span)],
            hint="bind its extents to names above the declaration",
        )


def listed(block: Cursor[Block], mode: Mode) -> list[Buffer]:
    """The buffers of the block's `T.reads` or `T.writes`, in the order in which steps count them."""
    reads, writes = signature(block.stmt, block.facts)
    return [region.buffer for region in (reads if mode == "read" else writes)]


def buffer_of(block: Cursor[Block], mode: Mode, which: int | str) -> Buffer:
    """The buffer that a step names by its number in the block's reads or writes, or by its name."""
    buffers, name = listed(block, mode), block.stmt.name
    if isinstance(which, int):
        found = set(buffers[which : which + 1] if which >= 0 else ())
        message = f"block {name} has no {mode} buffer number {which}"
    else:
        found = {buffer for buffer in buffers if buffer.name == which}
        message = f"block {name} {mode}s {'several buffers' if found else 'no buffer'} called {which}"
    if len(found) == 1:
        return found.pop()
    choices = ", ".join(f"{number} ({buffer.name})" for number, buffer in enumerate(buffers))
    hint = f"it {mode}s {choices or 'nothing'}"
    raise TircError(message, notes=[note("the block is here", block.stmt.span)], hint=hint)


def find_buffer(block: Cursor[Block], which: tuple[Mode, int] | str) -> tuple[Mode, Buffer]:
    """The buffer that a step names with its mode, or by name alone, which is first sought in the writes."""
    if not isinstance(which, str):
        return which[0], buffer_of(block, *which)
    reads, writes = ([it.name for it in listed(block, mode)] for mode in get_args(Mode))
    if which not in (names := dict.fromkeys(reads + writes)):
        hint = f"it uses {', '.join(names) or 'none'}"
        raise TircError(f"block {block.stmt.name} uses no buffer called {which}", hint=hint)
    mode: Mode = "write" if which in writes else "read"
    return mode, buffer_of(block, mode, which)


def scoped_name(buffer: Buffer, scope: str) -> str:
    """Such as A_shared_dyn, for A in "shared.dyn"."""
    if not scope:
        raise TircError("a storage scope needs a name", hint='use one such as "local" or "shared"')
    return f"{buffer.name}_{_as_name(scope)}"


def copy_name(source: Buffer, scope: str) -> str:
    """That of a block that copies `source` to `scope`. It keeps the dots: A_shared.dyn_wmma.matrix_a."""
    stem = source.name.removesuffix(f"_{_as_name(source.scope)}")
    return f"{stem}_{scope}" if stem == source.name else f"{stem}_{source.scope}_{scope}"


def _as_name(scope: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in scope)


class Rescoper(Rewriter):
    """Puts `new` in the place of `old`. The windows and views on it follow it into its scope."""

    def __init__(self, old: Buffer, new: Buffer) -> None:
        super().__init__(buffers={old: new})
        self.old, self.new = old, new
        self._handles: set[Var] = set()

    def header(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Match(window, source) if source.buffer in self.buffers:
                self.buffers[window] = replace(self.declare(window), scope=self.new.scope)
            case View(view, data) if self._points(data):
                self.buffers[view] = replace(self.declare(view), scope=self.new.scope)
            case Let(var, value) if var.dtype.kind == "handle" and self._points(value):
                self._handles.add(var)
        return super().header(stmt)

    def _points(self, pointer: Expr) -> bool:
        return pointer.buffer in self.buffers if is_pointer(pointer) else pointer in self._handles


class Relocator(Rewriter):
    """Has each load and store go to the buffer and the indices that `place` gives for its own."""

    def __init__(self, place: Callable[[Buffer, Indices], tuple[Buffer, Indices]]) -> None:
        super().__init__()
        self._place = place

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if isinstance(expr, Load):
            buffer, indices = self._place(expr.buffer, expr.indices)
            if buffer is not expr.buffer or indices is not expr.indices:
                return Load(buffer, indices, expr.mask, expr.span)
        return expr

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, Store):
            buffer, indices = self._place(stmt.buffer, stmt.indices)
            return update(stmt, buffer=buffer, indices=indices)
        return stmt
