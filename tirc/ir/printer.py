"""The canonical text of a tree: TVM 0.27's form, which both TVM and `tirc.syntax` read back.

Parsing the text gives an `equal` tree. Names are the user's wherever scopes allow, and there is one
statement on a line. Several functions are always printed in a class, the only way that TVM reads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Final

from tirc.ir.dtype import INT32, INT64, VOID
from tirc.ir.expr import Buffer, Expr, Var
from tirc.ir.print_expr import ExprPrinter, quote
from tirc.ir.print_names import Names, identifier
from tirc.ir.print_stmt import Line, StmtPrinter, is_implicit_offset
from tirc.ir.rewrite import deep
from tirc.ir.stmt import AttrValue, Block, Body, Module, PrimFunc, Stmt
from tirc.ir.walk import declared, expressions, statements, subexprs, variables

if TYPE_CHECKING:
    from tirc.ir.print_graph import GraphPrinter

INDENT: Final = "    "
ROOT_COMMENT: Final = '# with T.sblock("root"):'
_RESERVED: Final = ("T", "range")


def to_text(node: object) -> str:
    """A Module's text ends in a line break. A lone Stmt or Expr names what it does not declare as it is."""
    with deep:
        if isinstance(node, Expr):
            return ExprPrinter(Names((), set)).expr(node)
        if isinstance(node, Module):
            return join_lines(module_lines(node)) + "\n"
        if isinstance(node, PrimFunc):
            return join_lines(module_lines(Module((node,))))
        if isinstance(node, Stmt):
            printer = StmtPrinter((node,), Names((), lambda: _own_names((node,))))
            printer.body((node,))
            return join_lines(printer.lines)
        from tirc.ir.graph import Graph

        if isinstance(node, Graph):
            return join_lines(module_lines(Module((), graphs=(node,))))
    raise TypeError(type(node))


def join_lines(lines: Iterable[Line]) -> str:
    return "\n".join([INDENT * line.depth + line.text for line in lines])


@deep
def module_lines(module: Module) -> list[Line]:
    printer = ModulePrinter(module)
    lines = list(printer.head)
    for place, each in enumerate(printer.functions):
        lines += [Line(0, "")] * bool(place) + each.lines
    return lines


class ModulePrinter:
    """Prints the lines that precede the functions as `head`, and each function with a printer of its own."""

    def __init__(self, module: Module) -> None:
        has_class = module.name is not None or len(module.functions) != 1 or module.attrs or module.graphs
        self.name = name = Names(("T", "I", "R"), set).fresh(module.name or "Module") if has_class else ""
        self.kernels = [FunctionPrinter(func, name) for func in module.functions]
        self.graphs: list[GraphPrinter] = []
        if module.graphs:
            from tirc.ir import print_graph

            self.graphs = [print_graph.GraphPrinter(graph, name) for graph in module.graphs]
        self.functions: list[FunctionPrinter | GraphPrinter] = [*self.kernels, *self.graphs]
        self.type_vars = _type_vars(self.functions)
        for printer in self.functions:
            printer.function(self.type_vars)
        self.head = [Line(0, f'{var} = TypeVar("{var}")') for var in sorted(_type_vars(self.functions))]
        if has_class:
            self.head += Line(0, "@I.ir_module"), Line(0, f"class {name}:")
        if module.attrs:
            self.head.append(Line(1, f"I.module_attrs({ExprPrinter(Names((), set)).attrs(module.attrs)})"))


@deep
def printed_names(func: PrimFunc) -> Names:
    """What the text of `func` calls each of its variables and buffers."""
    printer = FunctionPrinter(func, "")
    printer.function(set())
    return printer.names


def _type_vars(printers: list[FunctionPrinter | GraphPrinter]) -> set[str]:
    return {printer.names[var] for printer in printers for var in printer.type_vars}


def _own_names(body: Body, *others: Var | Buffer) -> set[str]:
    return {item.name for item in (*others, *[item for stmt in statements(body) for item in declared(stmt)])}


class FunctionPrinter(StmtPrinter):
    """An int64 size is a TypeVar. An int32 size is quoted where it first appears in a shape.

    If some size can be neither, every buffer parameter is a handle that the body matches.
    """

    def __init__(self, func: PrimFunc, module: str) -> None:
        self.func, sizes = func, func.sizes
        names = Names((module,), lambda: _own_names(func.body, *func.params, *sizes))
        super().__init__(func.body, names, f"{module}." if module else "")
        self.depth, self.params = int(bool(module)), func.buffers
        for param in func.params:
            names.declare(param)  # first, because callers know the parameters by name
        names.reserve(_RESERVED)
        for buffer in func.buffers:
            if isinstance(buffer.offset, Var) and buffer.offset in sizes and self._owns_offset(buffer):
                names.spell(buffer.offset, f"{names[buffer]}.elem_offset")
        self._sizes = named = [var for var in sizes if var not in names]
        for var in named:
            names.declare(var)
        self.type_vars = [var for var in named if var.dtype is INT64]
        self._local_sizes = [var for var in named if var.dtype is not INT64]
        #: The variables that the signature has introduced so far.
        self._seen = set(self.type_vars)

    @property
    def module_names(self) -> list[list[str]]:
        """All that the text around the function depends on: the TypeVars that it could use, and does."""
        wide = [var for var in self._sizes if var.dtype is INT64]
        return [[self.names[var] for var in group] for group in (wide, self.type_vars)]

    def _needs_handles(self, type_vars: set[str]) -> bool:
        unquoted = variables(*[expr for each in self.func.buffers for expr in each.layout[len(each.shape) :]])
        return any(var in self.func.params for var in unquoted) or any(
            var.dtype is not INT32 or var in unquoted or self.names[var] in type_vars
            for var in self._local_sizes
        )

    def function(self, type_vars: set[str]) -> None:
        """`type_vars` are those that the whole module may have."""
        func, handles = self.func, {}
        if self._needs_handles(type_vars):
            handles = {buffer: self.names.fresh(f"{self.names[buffer]}_handle") for buffer in func.buffers}
            self.type_vars, self._local_sizes = [], self._sizes  # TVM sees a TypeVar only in a signature
        params = ", ".join([self._parameter(param, handles) for param in func.params])
        returns = "" if func.returns is VOID else f" -> T.{func.returns}"
        self.line(f"@T.prim_func({'private=True, ' * func.private}s_tir=True)")
        self.line(f"def {identifier(func.name)}({params}){returns}:", func.span)
        self.depth += 1
        for var in self._local_sizes:
            self.line(f"{self.names[var]} = T.{var.dtype}()")
        if func.attrs:
            attrs = ", ".join([self._attribute(key, value) for key, value in func.attrs])
            self.line(f"T.func_attr({{{attrs}}})")
        for buffer, handle in handles.items():
            self.line(f"{self.names[buffer]} = T.match_buffer({handle}, {self.layout(buffer)})", buffer.span)
        has_blocks = any(isinstance(stmt, Block) for stmt in statements(func.body))
        if has_blocks and not (len(func.body) == 1 and isinstance(func.body[0], Block)):
            self.line(ROOT_COMMENT)
        self.body(func.body, heads_block=has_blocks)
        if not func.body:
            self.line("T.evaluate(0)")

    def _owns_offset(self, buffer: Buffer) -> bool:
        """An implicit offset is read back only if the body uses it, and nothing else binds it."""
        if not is_implicit_offset(buffer):
            return False
        layouts = subexprs(*[expr for other in self.func.buffers for expr in other.layout])
        mentions = sum(expr is buffer.offset for expr in layouts)
        return mentions == 1 and any(expr is buffer.offset for expr in expressions(self.func.body))

    def _parameter(self, param: Var | Buffer, handles: Mapping[Buffer, str]) -> str:
        if isinstance(param, Var):
            self._seen.add(param)
            return f"{self.names[param]}: T.{param.dtype}"
        if param in handles:
            return f"{handles[param]}: T.handle"
        return f"{self.names[param]}: T.Buffer({self.layout(param, typed=True, size=self._size)})"

    def _size(self, size: Expr) -> str:
        """Quoted if Python could not evaluate it where it stands."""
        used = variables(size)
        is_known = self._seen.issuperset(used) and (
            isinstance(size, Var) or all(var.dtype is not INT64 for var in used)
        )
        self._seen.update(used)
        return self.expr(size) if is_known else quote(self.expr(size))

    def _attribute(self, key: str, value: AttrValue) -> str:
        is_target = key == "target" and isinstance(value, str | Mapping)
        return (
            f"{quote(key)}: T.target({self.value(value)})"
            if is_target
            else f"{quote(key)}: {self.value(value)}"
        )
