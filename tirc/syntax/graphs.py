"""Reading one `@R.function`: its signature, its bindings, its dataflow blocks and its branches."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Final

from tirc.errors import Span, TircError, note
from tirc.ir.build import int_value
from tirc.ir.dtype import HANDLE
from tirc.ir.expr import Call, Callee, Expr, Var
from tirc.ir.graph import (
    Alias,
    Arm,
    Binding,
    Branch,
    CallOut,
    Dataflow,
    Graph,
    Operand,
    Storage,
    Tensor,
    Value,
    bindings,
)
from tirc.ir.graph_types import (
    branch_type,
    conforms,
    describe,
    is_named,
    leaves_of,
    outputs_of,
    sizes_of,
    type_of,
)
from tirc.ir.stmt import AttrValue, Module
from tirc.ir.walk import expressions
from tirc.syntax import typed
from tirc.syntax.attributes import read_attrs, sorted_attrs
from tirc.syntax.functions import parts_of
from tirc.syntax.graph_calls import CallReader
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.scope import ModuleName

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader

#: How deep branches may nest. Each `elif` counts as one more.
MAX_BRANCH_DEPTH: Final = 200


class GraphReader(CallReader):
    def __init__(self, module: ModuleReader) -> None:
        super().__init__(module)
        self._attrs: dict[str, AttrValue] = {}
        self._depth = 0

    def read(self, node: Node) -> Graph:
        try:
            return self._graph(parts_of(node))
        except typed.Mistyped as fault:
            raise self.located(fault, node) from None

    def _graph(self, parts: dict[str, Node]) -> Graph:
        name, (*lines, last) = parts["NAME"], parts["suite"].args
        for line in lines:
            self._declares_sizes(line)
        for param in parts["type_parameters"].args if "type_parameters" in parts else ():
            self.size_names.add(param.args[0].text)
        params = self._parameters(parts["parameters"].args)
        for line in lines:
            self._statement(line)
        if last.kind != "return_value":
            raise self.error(f"{name.text} does not end with `return`", name, "end it with `return value`")
        result = self.operand(last.args[0]) if last.args else ()
        self._require_data(result, last, "returned")
        if "returns" in parts:
            self.check_annotation(parts["returns"].args[0], type_of(result))
        if self._attrs.get("global_symbol") == name.text:
            del self._attrs["global_symbol"]
        pure, private, decorator = True, False, parts["decorator"].args[0]
        if decorator.kind == "call":
            options = Arguments(self, decorator, "* pure? private? check_well_formed?")
            pure, private = (
                not options.get("pure") or self.flag(options["pure"]),
                self.flag(options.get("private")),
            )
        body, attrs = tuple(self.steps), sorted_attrs(self._attrs)
        return Graph(name.text, params, body, result, attrs, pure, private, self.span(name), self.span(last))

    def _require_data(self, operand: Operand, node: Node, what: str) -> None:
        for leaf in leaves_of(type_of(operand)):
            if isinstance(leaf, Storage) or (isinstance(leaf, Expr) and leaf.dtype is HANDLE):
                raise self.error(
                    f"a {'storage' if isinstance(leaf, Storage) else 'string'} cannot be {what}", node
                )

    def _parameters(self, nodes: Sequence[Node]) -> tuple[Value, ...]:
        """Scalars are bound first, because a shape may mention one that comes later."""
        params: dict[str, Value] = {}
        for node in sorted(nodes, key=lambda node: not self.path(node.args[-1]).startswith("T.")):
            name = node.args[0]
            if len(node.args) == 1:
                hint = f'write `{name.text}: R.Tensor((16,), "float32")`'
                raise self.error(f"parameter `{name.text}` has no type", node, hint)
            if name.text in params:
                notes = [note("the other is here", params[name.text].span)]
                raise self.error(f"two parameters are called `{name.text}`", name, notes=notes)
            params[name.text] = value = self.new_value(name, self.stated_type(node.args[1], name.text), name)
            self.bind_sizes(value.type)
            self.name(name, value)
        for node in nodes:
            self.require_bound(params[node.args[0].text].type, node.args[1])
        self.signature.update(self.bound)
        return tuple(params[node.args[0].text] for node in nodes)

    # Statements

    def _declares_sizes(self, node: Node) -> bool:
        if node.kind != "assign" or len(node.args) != 2:
            return False
        names, values = map(elements, node.args)
        if not values or len(names) != len(values) or not all(map(self.module.size_type, values)):
            return False
        self.size_names.update(name.text for name in names)
        return True

    def _statement(self, node: Node) -> None:
        match node:
            case Node("expression", [Node("string")]) | Node("jump", [Node("pass")]):
                pass
            case Node("expression", [call]) if self.called(call) == "R.func_attr":
                self._attrs |= read_attrs(self, Arguments(self, call, "attrs")["attrs"])
            case Node("expression", [call]) if self.called(call) == "R.output":
                raise self.error("R.output can only end a dataflow block", call)
            case Node("expression", [Node("call") as call]):
                self.operand(call)
            case Node("assign") if self._declares_sizes(node):
                pass
            case Node("assign", [Node("NAME") as name, value]) if isinstance(self.meaning(value), ModuleName):
                self.scope.bind(name.text, ModuleName(name.text), self.span(name))
            case Node("assign", [Node("tuple" | "list") as target, value]):
                self._unpack(target, self.operand(value), node)
            case Node("with_block", [Node("with_item", [call]), suite]) if self.called(call) == "R.dataflow":
                self._dataflow(suite.args, self.span(call))
            case _:
                self._assign(*self._binding(node), node)

    def _binding(self, node: Node) -> tuple[Node, Operand]:
        """The name that a statement binds, and its value."""
        match node:
            case Node("assign" | "annotate", [Node("NAME") as name, *annotation, value]) if len(
                annotation
            ) == (node.kind == "annotate"):
                operand = self.operand(value, name)
                if annotation:
                    self.check_annotation(annotation[0], type_of(operand))
                return name, operand
            case Node("branch" | "else_if"):
                return self._branch(node)
        hints = {
            "return_value": "bind the result in both arms of a branch, and return it after that",
            "function_def": "make it a function of the module, as TVM's LambdaLift does",
            "for_loop": "write the loop in a kernel",
        }
        span = Span(self.source, node.start, node.start + len(self.span(node).text.partition("\n")[0]))
        raise TircError("expected a binding, `name = value`", span, hint=hints.get(node.kind))

    def _assign(self, name: Node, operand: Operand, node: Node) -> None:
        type_ = type_of(operand)
        is_new = isinstance(operand, Value) and operand.span == self.span(name)
        if not (is_new or type_ == () or (isinstance(type_, Expr) and is_named(type_))):
            value = self.new_value(name, type_, node)
            self.steps.append(Alias(value, (operand,), self.span(node)))
            operand = value
        self.name(name, operand)

    def _unpack(self, target: Node, whole: Operand, node: Node) -> None:
        type_ = type_of(whole)
        if not isinstance(type_, tuple) or len(type_) != len(target.args):
            raise self.error(f"{describe(type_)} cannot be bound to {len(target.args)} names", target)
        for index, name in enumerate(target.args):
            if name.kind != "NAME":
                raise self.error(f"expected a name, found `{self.written(name)}`", name)
            self._assign(name, self.item(whole, index, name), node)

    @contextmanager
    def _body(self) -> Iterator[list[Binding | Dataflow]]:
        outside, self.steps = self.steps, []
        yield self.steps
        self.steps = outside

    def _dataflow(self, lines: Sequence[Node], span: Span) -> None:
        ends = lines[-1].kind == "expression" and self.called(lines[-1].args[0]) == "R.output"
        names = Arguments(self, lines[-1].args[0], "*").rest if ends else []
        with self.scope.nested(), self._body() as steps:
            for line in lines[: len(lines) - ends]:
                if line.kind in ("branch", "with_block"):
                    hint = "end the dataflow block before it"
                    raise self.error("a dataflow block holds only bindings", line.args[0], hint)
                self._statement(line)
            for name in names:
                if name.kind != "NAME":
                    raise self.error(f"expected a name, found `{self.written(name)}`", name)
            outputs = [self.operand(name) for name in names]
        for name, output in zip(names, outputs, strict=True):
            self.name(name, output)
        body = tuple(step for step in steps if isinstance(step, Binding))
        kept = set(outputs)
        self.steps.append(Dataflow(body, tuple(it.value for it in body if it.value in kept), span))

    def _branch(self, node: Node) -> tuple[Node, Operand]:
        test, suite, *rest = node.args
        if self._depth >= MAX_BRANCH_DEPTH:
            raise self.error(
                f"branches are nested more than {MAX_BRANCH_DEPTH} deep, the most that tirc reads", test
            )
        if not rest:
            raise self.error("this branch has no `else`", test, "bind the same name last in both arms")
        condition = self._condition(test)
        name, then = self._arm(suite.args)
        other, otherwise = self._arm(rest if rest[0].kind == "else_if" else rest[0].args[0].args)
        types, notes = (
            [type_of(then.result), type_of(otherwise.result)],
            [note("the first is here", self.span(name))],
        )
        if other.text != name.text:
            message = (
                f"the arms of a branch must bind the same name last, not `{name.text}` and `{other.text}`"
            )
            raise self.error(message, other, notes=notes)
        self._require_data((then.result, otherwise.result), other, "the result of a branch")
        type_ = branch_type((then, otherwise), self.bound) if conforms(*types) else None
        if type_ is None or any(not expr.exact and not is_named(expr) for expr in sizes_of(type_)):
            message = f"one arm gives {describe(types[0])}, and the other {describe(types[1])}"
            raise self.error(message, other, "the results may differ only in their sizes", notes)
        self.bind_sizes(type_)
        value = self.new_value(name, type_, node)
        self.steps.append(Branch(value, (condition,), self.span(test), (then, otherwise)))
        return name, value

    def _condition(self, node: Node) -> Operand:
        condition = self.operand(node)
        type_ = type_of(condition)
        is_one = isinstance(type_, Tensor) and all(int_value(expr) == 1 for expr in type_.shape)
        is_one |= isinstance(type_, Expr)
        if is_one and isinstance(type_, Tensor | Expr) and (type_.dtype.is_bool or type_.dtype.is_int):
            return condition
        raise self.error(f"a condition must be one bool or integer, not {describe(type_)}", node)

    def _arm(self, lines: Sequence[Node]) -> tuple[Node, Arm]:
        self._depth += 1
        with self.arm(), self._body() as steps:
            for line in lines[:-1]:
                self._statement(line)
            name, result = self._binding(lines[-1])
        self._depth -= 1
        return name, Arm(tuple(steps), result, self.span(lines[-1]))


def with_sizes_first(module: Module, kernels: Collection[str]) -> Module:
    """Older releases passed `tir_vars` after a kernel's outputs, and TVM 0.27 takes them before."""
    called = {
        node.name
        for func in module.functions
        for node in expressions(func.body)
        if isinstance(node, Call) and node.callee is Callee.FUNCTION
    }
    outputs = {
        it.callee: len(outputs_of(it)) - sum(index >= 0 for index in it.inplace)
        for graph in module.graphs
        for it in bindings(graph.body)
        if isinstance(it, CallOut) and it.callee in kernels and it.callee not in called
    }
    functions = []
    for func in module.functions:
        if func.private and outputs.get(func.name):
            tensors = [it for it in func.params if not isinstance(it, Var) or it.dtype is HANDLE]
            last = tensors[-outputs[func.name] :]
            func = replace(func, params=(*[it for it in func.params if it not in last], *last))
        functions.append(func)
    return replace(module, functions=tuple(functions))
