"""Statements that TVMScript also writes as calls: `T.Assert`, `T.If`, `T.ret`, `T.bind` and stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tirc.ir.expr import Expr
from tirc.ir.stmt import Assert, If, Jump
from tirc.syntax import typed
from tirc.syntax.attributes import read_attrs
from tirc.syntax.forms import statement_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.pointers import masked, masked_place, vector_place

if TYPE_CHECKING:
    from tirc.syntax.statements import StmtReader


def check(
    cx: StmtReader, condition: Node, message: Node | None, whole: Node, kind: str = "RuntimeError"
) -> None:
    """An assertion. Its message is a string, a list of parts, or `(kind, parts)`."""
    if message is not None and message.kind == "tuple" and len(message.args) == 2:
        kind, message = cx.string(message.args[0]), message.args[1]
    text = "" if message is None else "".join([cx.string(part) for part in elements(message)])
    cx.emit(Assert(cx.test(condition), text, kind, cx.span(whole)))


@statement_form("acts", "condition message? error_kind?", "T.Assert")
def _assert(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    kind = cx.string(call["error_kind"]) if call.get("error_kind") else "RuntimeError"
    check(cx, call["condition"], call.get("message"), call.node, kind)


def read_if_frame(cx: StmtReader, call: Arguments, suite: Node) -> None:
    """`with T.If(c):` around `with T.Then():` and perhaps `with T.Else():`."""
    test = cx.test(call["condition"])
    forms = [cx.called(part.args[0].args[0]) if part.kind == "with_block" else "" for part in suite.args]
    if forms not in (["T.Then"], ["T.Then", "T.Else"]):
        raise cx.error(f"{call.title} holds `with T.Then():`, and perhaps `with T.Else():`", call.node)
    then, *otherwise = [cx.body(part.args[-1].args, call.node) for part in suite.args]
    cx.emit(If(test, then, otherwise[0] if otherwise else (), call.span))


@statement_form("heads", "*", "T.If", "T.Then", "T.Else")
def _stray_branch(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    raise cx.error(f"{call.title} is out of place", call.node, "write `if condition:` and `else:`")


@statement_form("heads", "condition", "T.While")
def _while(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    cx.open_while(call["condition"], call.node)


def leave_loop(cx: StmtReader, kind: Literal["break", "continue"], node: Node) -> None:
    if not cx.loops:
        raise cx.error(f"`{kind}` is outside any loop", node)
    cx.emit(Jump(kind, None, cx.span(node)))


@statement_form("acts", "", "T.break_loop", "T.continue_loop")
def _leave(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    leave_loop(cx, "break" if cx.called(call.node) == "T.break_loop" else "continue", call.node)


@statement_form("acts", "value?", "T.ret")
def _return(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    cx.give_back(call.get("value"), call.node)


@statement_form("acts", "value", "T.evaluate")
def _evaluate(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    cx.evaluate(call["value"], call.node)


@statement_form("either", "value type_annotation? * var?", "T.bind")
@statement_form("either", "var value body?", "T.let")
def _bind(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    if call.get("body"):  # with a body, T.let is a value
        if target is None:
            raise cx.error("this value is not used", call.node)
        cx.declare_value(cx.one_name(target), cx.expr(call.node), call.node)
        return
    var, stated = call.get("var"), call.get("type_annotation")
    if target is None and var is None:
        raise cx.error(f"{call.title} needs a name to bind", call.node, f"write `name = {call.title}(...)`")
    value, declared = cx.expr(call["value"]), cx.meaning(var) if var else None
    if stated is not None:
        value = typed.convert(value, cx.dtype(stated))
    elif isinstance(declared, Expr):
        value = typed.convert(value, declared.dtype)
    name = cx.one_name(var or target)
    cx.declare_value(name, value, call.node, mutable=False)
    if var is not None and target is not None:
        cx.bind(cx.one_name(target), cx.scope.visible[name.text])


@statement_form("acts", "buffer value indices predicate?", "T.buffer_store")
@statement_form("acts", "buffer value *", "T.masked_store")
@statement_form("acts", "start value predicate?", ".vstore")
def _store(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    value = cx.expr(call["value"])
    if call.get("start"):
        place = vector_place(cx, call, value.dtype.lanes)
    elif call.get("indices"):
        buffer = cx.buffer(call["buffer"])
        place = masked(
            cx, buffer, cx.indices(buffer, [call["indices"]], call.node), call.get("predicate"), call
        )
    else:
        place = masked_place(cx, call)
    cx.store(place, value, call.node)


@statement_form("acts", "attrs", "T.func_attr")
def _function_attributes(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    cx.attrs.update(read_attrs(cx, call["attrs"]))


@statement_form("acts", "ret_type", "T.func_ret")
def _result_type(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    dtype = cx.dtype(call["ret_type"])
    if cx.returns not in (None, dtype):
        raise cx.error(f"this function already returns {cx.returns}", call.node)
    cx.returns = dtype
