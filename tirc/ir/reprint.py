"""The text of one version of a module after another, printing again only what changed.

A step of a schedule leaves most functions and nests as the same objects, and their lines are kept. The
result is always what `to_text` gives: where a change could show elsewhere, as a clash of names can, the
whole function or module is printed.
"""

from __future__ import annotations

from itertools import compress, count, filterfalse, pairwise, repeat
from operator import is_not

from tirc.ir.print_stmt import is_implicit_offset
from tirc.ir.printer import FunctionPrinter, ModulePrinter, join_lines
from tirc.ir.rewrite import deep
from tirc.ir.stmt import Alloc, Attr, Block, Body, For, Match, Module, PrimFunc, Stmt
from tirc.ir.walk import statements


class Reprinter:
    def __init__(self) -> None:
        self._module: Module | None = None
        self._printer: ModulePrinter
        self._kernels: list[_Kernel] = []
        self._head = ""
        #: The text of each kernel, and then of each graph.
        self._texts: list[str] = []

    @deep
    def text(self, module: Module) -> str:
        if not self._update(module):
            self._printer = printer = ModulePrinter(module)
            self._kernels = [_Kernel(it) for it in printer.kernels]
            self._head = "".join([f"{join_lines((line,))}\n" for line in printer.head])
            self._texts = [it.text() for it in self._kernels] + [
                join_lines(it.lines) for it in printer.graphs
            ]
        self._module = module
        return self._head + "\n\n".join(self._texts) + "\n"

    def _update(self, new: Module) -> bool:
        """Prints the kernels that differ. Returns whether that is enough."""
        old = self._module
        if old is None or len(old.functions) != len(new.functions) or old.name != new.name:
            return False
        if old.attrs is not new.attrs or old.graphs is not new.graphs:
            return False
        for place in compress(count(), map(is_not, old.functions, new.functions)):
            func, kernel = new.functions[place], self._kernels[place]
            if not kernel.splice(func):
                printer = FunctionPrinter(func, self._printer.name)
                printer.function(self._printer.type_vars)
                if printer.module_names != kernel.printer.module_names:
                    return False
                self._kernels[place] = kernel = _Kernel(printer)
            self._texts[place] = kernel.text()
        return True


class _Kernel:
    """A kernel's text in pieces: what precedes its body, and each outermost statement."""

    def __init__(self, printer: FunctionPrinter) -> None:
        self.printer, self._func = printer, printer.func
        cuts = pairwise((0, *printer.starts, len(printer.lines)))
        self._head, *pieces = [join_lines(printer.lines[start:stop]) for start, stop in cuts]
        self._pieces = dict(zip(self._func.body, pieces, strict=True))
        self._heading = _heading(self._func.body)
        self._is_regular = _has_root_comment(self._func.body) and not any(map(_minds_its_place, self._pieces))

    def text(self) -> str:
        return "\n".join((self._head, *map(self._pieces.__getitem__, self._func.body)))

    def splice(self, new: PrimFunc) -> bool:
        """Prints the statements that differ. Returns whether that is enough; if not, this object is spent."""
        old, printer, pieces = self._func, self.printer, self._pieces
        if not (self._is_regular and _same_signature(old, new) and _has_root_comment(new.body)):
            return False
        added = list(filterfalse(pieces.__contains__, new.body))
        gone, heading = pieces.keys() - new.body, _heading(new.body)
        if not all(map(_stands_alone, (*gone, *added))) or heading.difference(added) != self._heading - gone:
            return False
        if list(filter(pieces.__contains__, new.body)) != list(filterfalse(gone.__contains__, old.body)):
            return False
        for stmt in gone:
            del pieces[stmt]
        for stmt in added:
            if isinstance(stmt, Alloc) and printer.names.has_given(stmt.buffer.name):
                return False
            printer.lines = []
            printer.body((stmt,), heads_block=stmt in heading)
            pieces[stmt] = join_lines(printer.lines)
        self._func, self._heading = new, heading
        return not printer.has_looked_around


def _heading(body: Body) -> set[Stmt]:
    """The allocations that `body` begins with, which are printed as the root block's own."""
    others = compress(count(), map(is_not, map(type, body), repeat(Alloc)))
    return set(body[: next(others, len(body))])


def _has_root_comment(body: Body) -> bool:
    return len(body) > 1 and any(isinstance(it, Block) for top in reversed(body) for it in statements((top,)))


def _minds_its_place(stmt: Stmt) -> bool:
    """Whether its text, or that of the next statement, depends on more than `_heading`."""
    return isinstance(stmt, Attr | Match) or (isinstance(stmt, Alloc) and bool(stmt.attrs or stmt.scalar))


def _stands_alone(stmt: Stmt) -> bool:
    """Whether it can come or go, and leave the lines around it as they are."""
    return isinstance(stmt, For | Block | Alloc) and not _minds_its_place(stmt) and not stmt.summary.aliases


def _same_signature(old: PrimFunc, new: PrimFunc) -> bool:
    """Whether it is printed alike. How an implicit offset is printed depends on the body."""
    return (
        old.params is new.params
        and old.attrs is new.attrs
        and (old.name, old.returns, old.private) == (new.name, new.returns, new.private)
        and not any(map(is_implicit_offset, new.buffers))
    )
