"""Attributes and annotations: data that is kept and printed, whatever its keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from tirc.ir.expr import Buffer, BufferUse, Const
from tirc.ir.stmt import Attrs, AttrValue
from tirc.ir.walk import subexprs, variables
from tirc.syntax import spellings
from tirc.syntax.expressions import ExprReader
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, is_none

MAX_ATTRIBUTE_DEPTH: Final = 100


def read_attrs(cx: ExprReader, node: Node | None) -> dict[str, AttrValue]:
    """A dictionary with strings for keys. None is an empty one."""
    if node is None:
        return {}
    if node.kind != "dict":
        if node.kind == "subscript":
            cx.expr(node)  # explains `metadata[...]`
        raise cx.error('expected attributes, such as {"key": 1}', node)
    if node.depth > MAX_ATTRIBUTE_DEPTH:
        raise cx.error(
            f"attributes are nested more than {MAX_ATTRIBUTE_DEPTH} deep, the most that tirc reads", node
        )
    pairs = [(cx.string(pair.args[0]), read_value(cx, pair.args[1])) for pair in node.args]
    return {spellings.ATTRIBUTES.get(key, key): value for key, value in pairs}


def read_value(cx: ExprReader, node: Node) -> AttrValue:
    if is_none(node):
        return None
    if node.kind == "string":
        return cx.string(node)
    if node.kind == "dict":
        return dict(sorted_attrs(read_attrs(cx, node)))
    if node.kind in ("tuple", "list"):
        return tuple([read_value(cx, item) for item in node.args])
    if cx.called(node) == "T.target":
        return _target(cx, Arguments(cx, node, "target host?"))
    if (number := cx.number(node)) is not None:
        return number
    if isinstance(cx.meaning(node), Buffer):
        return node.text  # as in `layout_free_placeholders`: a hint must not keep a buffer alive
    value = cx.expr(node)
    if isinstance(value, Const) and value.dtype.is_bool:
        return bool(value.value)
    is_local = any(var not in cx.signature and var not in cx.unbound for var in variables(value))
    if is_local or any(isinstance(part, BufferUse) for part in subexprs(value)):
        raise cx.error("an attribute can mention only constants and the function's sizes", node)
    return value


def _target(cx: ExprReader, call: Arguments) -> AttrValue:
    target, host = read_value(cx, call["target"]), call.get("host")
    if host is None:
        return target
    fields = target if isinstance(target, Mapping) else {"kind": target}
    return dict(sorted_attrs({**fields, "host": read_value(cx, host)}))


def sorted_attrs(attrs: Mapping[str, AttrValue]) -> Attrs:
    return tuple([(key, attrs[key]) for key in sorted(attrs)])
