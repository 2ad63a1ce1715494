"""The values of a schedule file, and what its expressions compute. None of it is run as Python.

Integers and lists behave as Python's do. Inside a lambda the parameters are IR expressions, and
arithmetic on them builds more.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, TypeAlias

from tirc.errors import Source, suggest
from tirc.ir import DType, Expr, Op
from tirc.ir.build import binary, int_value
from tirc.schedule.index_map import IndexMap
from tirc.schedule.state import BlockRef, LoopRef
from tirc.syntax import typed
from tirc.syntax.functions import FunctionReader
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, Literals, is_none
from tirc.syntax.modules import ModuleReader
from tirc.syntax.tree import Tree

Value: TypeAlias = (
    "bool | int | float | str | Expr | LoopRef | BlockRef | IndexMap | list[Value] | dict[str, Value] | None"
)
Names: TypeAlias = Mapping[str, Value]

#: The most items in a list, counting those of its own lists and the nodes of its indices.
MAX_ITEMS: Final = 10_000
#: How deep an expression may be nested.
MAX_DEPTH: Final = 200
NOT_PYTHON: Final = "tirc never runs Python: run this in TVM, and give tirc what `print(sch.trace)` prints"

_OPERATORS: Final[dict[Op, Callable[[Any, Any], int | float]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "min": min,
    "max": max,
    "ceildiv": lambda a, b: -(-a // b),
}
_FUNCTIONS: Final[dict[str, Op]] = {
    "T.min": "min",
    "T.max": "max",
    "T.FloorDiv": "//",
    "T.FloorMod": "%",
    "T.ceildiv": "ceildiv",
    "T.LShift": "<<",
    "T.RShift": ">>",
    "T.BitwiseAnd": "&",
    "T.BitwiseOr": "|",
    "T.BitwiseXor": "^",
}
_SIGNS: Final = {str(op): op for op in _OPERATORS}


def describe(value: Value) -> str:
    """A value's kind, for a message."""
    match value:
        case LoopRef():
            return f"the loop {value.var.name}"
        case BlockRef():
            return f"the block {value.name}"
        case IndexMap():
            return "an index map"
        case list():
            return f"a list of {len(value)}"
        case dict():
            return "a dictionary"
        case str():
            return f'the string "{value[:40]}"'
    return repr(value)


class Evaluator(Literals):
    """Computes expressions. A subclass says what a call of a step does."""

    def __init__(self, source: Source) -> None:
        super().__init__(source, {})

    def value(self, node: Node, names: Names) -> Value:
        if node.depth > MAX_DEPTH:
            raise self.error(
                f"this is nested more than {MAX_DEPTH} deep, the most that a schedule may be", node
            )
        if (number := self.number(node)) is not None or is_none(node):
            return number
        match node:
            case Node("NAME") if node.text in names:
                return names[node.text]
            case Node("NAME"):
                hint = suggest(node.text, names) or f'to name a block, write "{node.text}" in quotes'
                raise self.error(f"unknown name `{node.text}`", node, hint)
            case Node("string"):
                return self.string(node)
            case Node("tuple" | "list", items):
                return self.items(items, names)
            case Node("dict", pairs):
                table = {self.string(pair.args[0]): self.value(pair.args[1], names) for pair in pairs}
                self._bounded(list(table.values()), node)
                return table
            case Node("unary", [Node("-"), operand]):
                return self._operate("*", self.value(operand, names), -1, node)
            case Node("binary" | "compare", [a, Node(sign), b]) if sign in _SIGNS:
                return self._operate(_SIGNS[sign], self.value(a, names), self.value(b, names), node)
            case Node("subscript", [whole, index]):
                return self._subscript(self._list(whole, names), index, names)
            case Node("anonymous"):
                return self._index_map(node, names)
            case Node("call"):
                return self.call(node, names)
        raise self.error(f"`{self.written(node)}` has no meaning in a schedule", node, NOT_PYTHON)

    def items(self, nodes: Sequence[Node], names: Names) -> list[Value]:
        """The values of `nodes`, with each `*list` spread out."""
        values: list[Value] = []
        for node in nodes:
            values += self._list(node.args[0], names) if node.kind == "star" else [self.value(node, names)]
            if len(values) > MAX_ITEMS:
                break
        return self._bounded(values, nodes[-1]) if nodes else values

    def call(self, node: Node, names: Names) -> Value:
        name = self.called(node)
        if name in ("len", "list", "tuple", "reversed"):
            items = self._list(Arguments(self, node, "items")["items"], names)
            return len(items) if name == "len" else items[::-1] if name == "reversed" else items
        if name.endswith(("IndexMap.from_func", "T.index_map")):
            call = Arguments(self, node, "mapping_function ndim? inverse_index_map? * index_dtype?")
            return self.value(call["mapping_function"], names)
        if name in _FUNCTIONS:
            call = Arguments(self, node, "a b")
            a, b = self.value(call["a"], names), self.value(call["b"], names)
            return self._operate(_FUNCTIONS[name], a, b, node)
        if name in ("T.if_then_else", "T.Select"):
            call = Arguments(self, node, "cond t f")
            condition, then, otherwise = (self._expr(call[it], names) for it in ("cond", "t", "f"))
            return typed.select(typed.condition(condition), then, otherwise, "Select", call.span)
        if name in ("T.min_value", "T.max_value", "T.infinity", "T.undef"):
            return FunctionReader(ModuleReader(Tree(self.source, [], [])), set()).expr(node)
        if name in ("T.Cast", "T.IntImm", "T.cast"):
            call = Arguments(self, node, "value dtype" if name == "T.cast" else "dtype value")
            return self._as_type(self.dtype(call["dtype"]), call["value"], names)
        if dtype := self.type_at(name, node):
            return self._as_type(dtype, Arguments(self, node, "value")["value"], names)
        raise self.error(f"a schedule cannot call `{self.written(node.args[0])}`", node.args[0], NOT_PYTHON)

    def _as_type(self, dtype: DType, node: Node, names: Names) -> Value:
        value = self.float_in(node) if node.kind == "string" else self.value(node, names)
        if not isinstance(value, int | float):
            return typed.cast(self._as_expr(value, node), dtype, self.span(node))
        return bool(value) if dtype.is_bool else typed.constant(value, dtype, self.span(node))

    def _expr(self, node: Node, names: Names) -> Expr:
        return self._as_expr(self.value(node, names), node)

    def _as_expr(self, value: Value, node: Node) -> Expr:
        if isinstance(value, int | float):
            return typed.literal(value, self.span(node))
        if not isinstance(value, Expr):
            raise self.error(f"expected a number or an index, found {describe(value)}", node)
        return value

    def _list(self, node: Node, names: Names) -> list[Value]:
        if not isinstance(value := self.value(node, names), list):
            raise self.error(f"expected a list, found {describe(value)}", node)
        return value

    def _integer(self, node: Node, names: Names) -> int:
        value = self.value(node, names)
        number = int_value(value) if isinstance(value, Expr) else value
        if not isinstance(number, int):
            raise self.error(f"expected an integer, found {describe(value)}", node)
        return number

    def _bounded(self, items: list[Value], node: Node) -> list[Value]:
        pending, count = list(items), 0
        while pending:
            if (count := count + 1) > MAX_ITEMS:
                raise self.error(f"this has more than {MAX_ITEMS:,} items, the most that a list may", node)
            match item := pending.pop():
                case list():
                    pending += item
                case dict():
                    pending += item.values()
                case Expr():
                    pending += item.args
        return items

    def _operate(self, op: Op, a: Value, b: Value, node: Node) -> Value:
        match op, a, b:
            case "+", list(first), list(second):
                return self._bounded(first + second, node)
            case ("*", list(items), int(count)) | ("*", int(count), list(items)):
                too_many = MAX_ITEMS // (len(items) or 1) + 1
                return self._bounded(items * max(min(count, too_many), 0), node)
            case _, int(x) | float(x), int(y) | float(y):
                try:
                    result = _OPERATORS[op](x, min(y, 64) if op == "<<" else y)
                except (ArithmeticError, TypeError, ValueError):
                    raise self.error(f"`{self.written(node)}` has no value", node) from None
                if abs(result) >= 2**63:
                    raise self.error(f"`{self.written(node)}` does not fit in int64", node)
                return result
        left, right = self._as_expr(a, node), self._as_expr(b, node)
        if op in ("//", "%", "ceildiv") and int_value(right) == 0:
            raise self.error("this divides by zero", node)
        if left.dtype.is_float or right.dtype.is_float:
            return typed.binary(op, left, right, self.span(node))
        if None not in (int_value(left), int_value(right)):
            return self._operate(op, int_value(left), int_value(right), node)
        return binary(op, a if type(a) is int else left, b if type(b) is int else right, self.span(node))

    def _subscript(self, items: list[Value], index: Node, names: Names) -> Value:
        if index.kind != "slice":
            if not -len(items) <= (position := self._integer(index, names)) < len(items):
                hint = f"it holds {', '.join(map(describe, items[:30]))}" if items else None
                raise self.error(f"a list of {len(items)} has no item {position}", index, hint)
            return items[position]
        bounds: list[int | None] = [None]
        for part in index.args:
            if part.kind == ":":
                bounds.append(None)
            elif not is_none(part):
                bounds[-1] = self._integer(part, names)
        if bounds[2:] == [0]:
            raise self.error("a slice cannot have a step of 0", index)
        return items[slice(*bounds)]

    def _index_map(self, node: Node, names: Names) -> IndexMap:
        *head, body = node.args
        parameters = head[0].args if head else ()
        stars = [position for position, it in enumerate(parameters) if it.kind == "star"]
        own = tuple((it.args[0] if it.kind == "star" else it).text for it in parameters)
        if len(stars) > 1 or "" in own or len(set(own)) < len(own):
            raise self.error("a lambda takes distinct names, and at most one of them with a `*`", node)
        outer = dict(names)

        def function(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
            values: list[Value] = list(indices)
            if stars:
                rest = slice(stars[0], stars[0] + len(indices) - len(own) + 1)
                values[rest] = [values[rest]]
            result = self.value(body, ChainMap(dict(zip(own, values, strict=True)), outer))
            return tuple(
                [self._as_expr(it, body) for it in (result if isinstance(result, list) else [result])]
            )

        return IndexMap(own, function, stars[0] if stars else None)
