"""Reading one `@T.prim_func`: its signature, its sizes, and the checks that need all of its body."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tirc.errors import TircError, note, suggest
from tirc.ir.dtype import HANDLE, INT64, VOID, DType
from tirc.ir.expr import Buffer, Var
from tirc.ir.stmt import Attr, Block, Body, If, Init, Jump, Match, PrimFunc
from tirc.syntax import blocks, buffers, typed
from tirc.syntax.attributes import sorted_attrs
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements, is_none
from tirc.syntax.scope import Meaning, ModuleName
from tirc.syntax.statements import StmtReader

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader
from tirc.syntax.collectives import written_out
from tirc.syntax.wmma import settled


def parts_of(definition: Node) -> dict[str, Node]:
    """The children of a function or a class, by kind."""
    return {arg.kind: arg for arg in reversed(definition.args)}


def read_function(module: ModuleReader, node: Node) -> PrimFunc:
    revised: set[int] = set()
    while True:
        known = len(revised)
        reader = FunctionReader(module, revised)
        func = reader.read(node)
        if len(revised) == known:
            return settled(written_out(func) if reader.has_collectives else func)


class FunctionReader(StmtReader):
    def __init__(self, module: ModuleReader, revised: set[int]) -> None:
        super().__init__(module, revised)
        #: Sizes that the signature may use before anything declares them, and those that it has used.
        self._promised: dict[str, DType] = {}
        self._sizes: dict[str, Var] = {}

    def outer(self, name: Node) -> Meaning | None:
        text = name.text
        if text not in self._sizes and (dtype := self._promised.get(text) or self.module.sizes.get(text)):
            self._sizes[text] = Var(text, dtype, self.span(name))
            self.unbound[self._sizes[text]] = None
        return ModuleName(text) if text == self.module.name else self._sizes.get(text)

    def callee(self, node: Node) -> PrimFunc | None:
        if node.kind == "attribute" and isinstance(self.meaning(node.args[0]), ModuleName):
            name = node.args[1]
            if name.text in self.module.graphs:
                raise self.error("a kernel cannot call a graph function", name)
            if name.text not in self.module.functions:
                raise self.error(
                    f"the module has no function `{name.text}`",
                    name,
                    suggest(name.text, self.module.functions),
                )
            return self.module.function(name)
        return (
            self.module.function(node) if node.kind == "NAME" and node.text in self.module.functions else None
        )

    def read(self, node: Node) -> PrimFunc:
        parts = parts_of(node)
        name, suite = parts["NAME"], parts["suite"]
        try:
            self._signature(parts)
        except typed.Mistyped as fault:
            raise self.located(fault, parts["parameters"]) from None
        self.statements(suite.args)
        self.frames.close_to(0)
        for var, use in self.unbound.items():
            if use is not None:
                hint = "a size gets its value from the shape of a parameter; or make it a parameter itself"
                raise self.error(f"nothing gives `{var.name}` a value", use, hint)
        body, returns = self._root_body(name), self.returns or VOID
        if returns is not VOID and not _always_returns(body):
            raise self.error(
                f"{name.text} can end without returning its {returns}", name, "end it with `return`"
            )
        if self.attrs.get("global_symbol") == name.text:
            del self.attrs["global_symbol"]
        params = tuple(self.params.values())
        self._check_distinct(params)
        private = self._is_private(parts["decorator"].args[0])
        return PrimFunc(name.text, params, body, sorted_attrs(self.attrs), returns, private, self.span(name))

    def _is_private(self, decorator: Node) -> bool:
        if decorator.kind != "call":
            return False
        return self.flag(
            Arguments(self, decorator, "* private? s_tir? check_well_formed? persistent?").get("private")
        )

    def _signature(self, parts: dict[str, Node]) -> None:
        """Scalars are bound first, because a shape may mention one that comes later."""
        self._promise_sizes(parts)
        written = [(param.args[0], self._annotation(param)) for param in parts["parameters"].args]
        params: dict[Node, Var | Buffer] = {}
        for name, annotation in written:
            if not self._is_buffer(annotation):
                params[name] = var = Var(name.text, self.dtype(annotation), self.span(name))
                if var.dtype is VOID:
                    raise self.error("a parameter cannot be void", annotation)
                (self.untouched if var.dtype is HANDLE else self.signature).add(var)
                self.bind(name, var)
        for name, annotation in written:
            if name not in params:
                params[name] = buffers.read_parameter(self, Arguments(self, annotation, buffers.BUFFER), name)
                self.bind(name, params[name])
        self.params = {params[name]: params[name] for name, _ in written}
        self._check_distinct(tuple(self.params))
        self._promised = {}
        if "returns" in parts:
            result = parts["returns"].args[0]
            self.returns = VOID if is_none(result) else self.dtype(result)

    def _promise_sizes(self, parts: dict[str, Node]) -> None:
        for line in parts["suite"].args:
            if line.kind == "assign":
                for name, value in zip(elements(line.args[0]), elements(line.args[-1]), strict=False):
                    if dtype := self.size_type(value):
                        self._promised.setdefault(name.text, dtype)
        for param in parts["type_parameters"].args if "type_parameters" in parts else ():
            name, *bound = param.args
            dtype = self.dtype(bound[0]) if bound and bound[0].text != "int" else INT64
            self.declare_size(name, dtype)

    def _annotation(self, param: Node) -> Node:
        if len(param.args) == 1:
            name = param.args[0].text
            hint = f'write `{name}: T.Buffer((16,), "float32")`, `{name}: T.handle` or `{name}: T.int32`'
            raise self.error(f"parameter `{name}` has no type", param, hint)
        annotation = param.args[1]
        if self.path(annotation) == "T.Buffer":
            raise self.error("a buffer needs its shape", annotation, 'write T.Buffer((16,), "float32")')
        return annotation

    def _is_buffer(self, annotation: Node) -> bool:
        return annotation.kind in ("call", "subscript") and self.path(annotation.args[0]) == "T.Buffer"

    def _check_distinct(self, params: tuple[Var | Buffer, ...]) -> None:
        first: dict[str, Var | Buffer] = {}
        for param in params:
            if first.setdefault(param.name, param) is not param:
                notes = [note("the other is here", first[param.name].span)]
                raise TircError(f"two parameters are called `{param.name}`", param.span, notes=notes)

    def _root_body(self, name: Node) -> Body:
        """The root block stays only if it declares more than buffers."""
        root = blocks.finish(self.root, "root", tuple(self.frames.current), self.span(name))
        if not _is_plain(root):
            return (root,)
        match root.body:
            case [Block("root") as only] if _is_plain(only) and not any(
                isinstance(stmt, Match | Init) for stmt in only.body
            ):
                return only.body
        return root.body


def _is_plain(block: Block) -> bool:
    return (
        not block.axes and not block.attrs and (block.where, block.reads, block.writes) == (None, None, None)
    )


def _always_returns(body: Body) -> bool:
    for stmt in body:
        match stmt:
            case Jump("return"):
                return True
            case If(_, then, otherwise) if _always_returns(then) and _always_returns(otherwise):
                return True
            case Attr() | Block(where=None) if _always_returns(stmt.body):
                return True
    return False
