"""The tables of forms that are written as calls, by canonical name. A method is listed as ".name".

A form registers its signature, in the notation of `Arguments`, and the function that reads it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, TypeAlias

from tirc.ir.expr import Expr
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader
    from tirc.syntax.statements import StmtReader

ReadValue: TypeAlias = Callable[["ExprReader", Arguments], Expr]
#: Takes the call, and what is assigned or follows `as`.
ReadStatement: TypeAlias = Callable[["StmtReader", Arguments, Node | None], None]
Role: TypeAlias = Literal["declares", "acts", "either", "heads"]


class StatementForm(NamedTuple):
    signature: str
    role: Role
    read: ReadStatement

    def usage(self, title: str) -> str:
        if self.role == "declares":
            return f"write `name = {title}(...)`"
        return f"write `with {title}(...):`" if self.role == "heads" else "write it on a line of its own"


VALUES: Final[dict[str, tuple[str, ReadValue]]] = {}
STATEMENTS: Final[dict[str, StatementForm]] = {}


def statement_form(role: Role, signature: str, *names: str) -> Callable[[ReadStatement], ReadStatement]:
    """A form that "declares" is assigned, one that "acts" is not, and one that "heads" needs `with`."""

    def register(read: ReadStatement) -> ReadStatement:
        STATEMENTS.update(dict.fromkeys(names, StatementForm(signature, role, read)))
        return read

    return register


def value_form(signature: str, *names: str) -> Callable[[ReadValue], ReadValue]:
    def register(read: ReadValue) -> ReadValue:
        VALUES.update(dict.fromkeys(names, (signature, read)))
        return read

    return register


def form_name(cx: ExprReader, call: Arguments) -> str:
    """The canonical name without its `T.`."""
    return cx.called(call.node).removeprefix("T.")


def receiver(call: Arguments) -> Node:
    """The `A` of `A.method(...)`."""
    return call.node.args[0].args[0]


def method(function: Node, name: str) -> str:
    """How the tables list `function`, whose canonical name is `name`, if it is a method."""
    is_method = function.kind == "attribute" and not name.startswith(("T.", "I.", "R."))
    return f".{function.args[1].text}" if is_method else ""
