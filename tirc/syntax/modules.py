"""Reading a file: imports, sizes, and functions that are bare or inside one `@I.ir_module` class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from keyword import iskeyword
from typing import TYPE_CHECKING, Final

from tirc.errors import Span, TircError, note
from tirc.ir.dtype import INT64, DType
from tirc.ir.rewrite import deep
from tirc.ir.stmt import AttrValue, Module, PrimFunc
from tirc.syntax import spellings
from tirc.syntax.attributes import read_attrs, sorted_attrs
from tirc.syntax.functions import FunctionReader, parts_of, read_function
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, Literals
from tirc.syntax.tree import Tree

if TYPE_CHECKING:
    from tirc.ir.graph import Graph

MAX_CALL_DEPTH: Final = 1_000
_EXAMPLE: Final = 'begin with `@T.prim_func` and `def main(A: T.Buffer((16,), "float32")):`'


def read_module(tree: Tree) -> Module:
    with deep:
        try:
            return ModuleReader(tree).read(tree.statements)
        except RecursionError:
            raise TircError(f"{tree.source.name} nests calls and expressions too deeply") from None


class ModuleReader(Literals):
    """A function is read when it is first called, because its body may complete its signature."""

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree.source, {})
        self.name: str | None = None
        #: Sizes declared outside the functions. Each function has variables of its own for them.
        self.sizes: dict[str, DType] = {}
        self.functions: dict[str, Node] = {}
        self.graphs: dict[str, Node] = {}
        #: The kernels that a graph calls with `tir_vars`.
        self.sizes_last: set[str] = set()
        self._attrs: dict[str, AttrValue] = {}
        self._read_graphs: dict[str, Graph] = {}
        self._read: dict[str, PrimFunc] = {}
        self._reading: dict[str, None] = {}
        #: The longest chain of calls from each function, itself included.
        self._heights: dict[str, int] = {}
        self._outside = FunctionReader(self, set())

    def read(self, statements: Sequence[Node]) -> Module:
        span = Span(self.source, 0, 0)
        if self.source.name.endswith(".sched"):
            hint = f"it goes with a program, as in `tirc check FILE.tir -s {self.source.name}`"
            raise TircError("this file is a schedule, not a program", span, hint=hint)
        self._collect(statements)
        if not self.functions and not self.graphs:
            raise TircError("there is no @T.prim_func here", span, hint=_EXAMPLE)
        names = [parts_of(node)["NAME"] for node in self.functions.values()]
        functions = tuple([self.function(name) for name in names])
        graph_names = [parts_of(node)["NAME"] for node in self.graphs.values()]
        graphs = tuple([self.graph(name) for name in graph_names])
        span = self.span([*names, *graph_names][0])
        module = Module(functions, self.name, sorted_attrs(self._attrs), span, graphs)
        if self.sizes_last:
            from tirc.syntax.graphs import with_sizes_first

            return with_sizes_first(module, self.sizes_last)
        return module

    def function(self, name: Node) -> PrimFunc:
        """The function that `name` calls or defines."""
        if name.text not in self._read:
            with self._inside(name):
                self._read[name.text] = read_function(self, self.functions[name.text])
        self._count_call(name)
        return self._read[name.text]

    def graph(self, name: Node) -> Graph:
        from tirc.syntax.graphs import GraphReader

        if name.text not in self._read_graphs:
            with self._inside(name):
                self._read_graphs[name.text] = GraphReader(self).read(self.graphs[name.text])
        self._count_call(name)
        return self._read_graphs[name.text]

    def _count_call(self, name: Node) -> None:
        self._require_room(name)
        if (caller := next(reversed(self._reading), None)) is not None:
            self._heights[caller] = max(self._heights.get(caller, 1), self._heights.get(name.text, 1) + 1)

    def _require_room(self, name: Node) -> None:
        if len(self._reading) + self._heights.get(name.text, 1) > MAX_CALL_DEPTH:
            message = f"calls are nested more than {MAX_CALL_DEPTH:,} deep, the most that tirc reads"
            raise self.error(message, name)

    @contextmanager
    def _inside(self, name: Node) -> Iterator[None]:
        if name.text in self._reading:
            path = [*self._reading, name.text]
            cycle = " -> ".join(path[path.index(name.text) :])
            raise self.error(f"functions cannot be recursive: {cycle}", name, "write it as a loop")
        self._require_room(name)
        self._reading[name.text] = None
        yield
        del self._reading[name.text]

    def add_imports(self, node: Node) -> None:
        def dotted(part: Node) -> str:
            return ".".join([word.text for word in part.args])

        package = f"{dotted(node.args[0])}." if node.kind == "imports_from" else ""
        for item in node.args[bool(package) :]:
            name = item.args[1].text if item.args[1:] else dotted(item.args[0])
            full = package + dotted(item.args[0])
            if name not in spellings.NAMESPACES and full.startswith(("tvm.", "typing.")):
                self.imports[name] = full

    def _collect(self, statements: Sequence[Node]) -> None:
        for node in statements:
            match node:
                case Node("imports" | "imports_from"):
                    self.add_imports(node)
                case Node("function_def"):
                    self._add_function(node)
                case Node("class_def"):
                    self._add_class(node)
                case Node("expression", [Node("string")]) | Node("jump", [Node("pass")]):
                    pass
                case Node("expression", [call]) if self.called(call) == "I.module_attrs":
                    self._attrs |= read_attrs(
                        self._outside, Arguments(self, call, "attrs allow_overwrite?")["attrs"]
                    )
                case Node("assign", [Node("NAME") as name, value]) if dtype := self.size_type(value):
                    self.sizes[name.text] = dtype
                case _:
                    raise self._stray(node)

    def size_type(self, node: Node) -> DType | None:
        return INT64 if self.called(node) == "TypeVar" else self._outside.size_type(node)

    def _stray(self, node: Node) -> TircError:
        span = Span(
            self.source,
            node.start,
            node.start + len(self.source.text[node.start : node.end].partition("\n")[0]),
        )
        if "sch." in span.text:
            return TircError(
                "this is a step of a schedule", span, hint="put it in a .sched file, and pass that with -s"
            )
        if node.kind in ("for_loop", "with_block") or (
            node.kind == "assign" and node.args[0].kind == "subscript"
        ):
            return TircError("this statement is outside any function", span, hint=_EXAMPLE)
        message = "code outside a function is Python metaprogramming"
        return TircError(
            message, span, hint=f"write constants where they are used; {spellings.METAPROGRAMMING}"
        )

    def _decorated(self, node: Node, wanted: str) -> Node:
        """The name of a definition whose one decorator is `wanted`."""
        name, decorators = (
            parts_of(node)["NAME"],
            [arg.args[0] for arg in node.args if arg.kind == "decorator"],
        )
        if iskeyword(name.text):
            raise self.error(f"`{name.text}` is a keyword, so it cannot be a name", name)
        if not decorators:
            hint = f"put @{wanted} above it; if it builds the program, {spellings.METAPROGRAMMING}"
            raise self.error(f"`{name.text}` has no @{wanted}, so it is plain Python", name, hint)
        for decorator in decorators:
            found = self.called(decorator) or self.path(decorator)
            if found != "R.function" and (why := spellings.outside(found)):
                raise self.error(f"@{self.written(decorator)} is {why[0]}", decorator, why[1])
            if found != wanted or decorator is not decorators[0]:
                raise self.error(f"expected only @{wanted} here, found @{self.written(decorator)}", decorator)
        return name

    def _add_function(self, node: Node) -> None:
        decorator = node.args[0].args[0] if node.args[0].kind == "decorator" else node
        is_graph = (self.called(decorator) or self.path(decorator)) == "R.function"
        name = self._decorated(node, "R.function" if is_graph else "T.prim_func")
        if other := self.functions.get(name.text) or self.graphs.get(name.text):
            first = self.span(parts_of(other)["NAME"])
            raise self.error(
                f"two functions are called `{name.text}`", name, notes=[note("the first is here", first)]
            )
        (self.graphs if is_graph else self.functions)[name.text] = node

    def _add_class(self, node: Node) -> None:
        name = self._decorated(node, "I.ir_module")
        if self.name is not None:
            raise self.error("a file holds one module", name, f"move `{name.text}` to a file of its own")
        self.name = name.text
        self._collect(parts_of(node)["suite"].args)
