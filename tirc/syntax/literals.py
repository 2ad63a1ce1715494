"""What a tree says with no name in scope: dotted names, strings, numbers, types and call arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Final

from tirc.errors import Diagnostic, Source, Span, TircError, suggest
from tirc.ir.dtype import HANDLE, SCALARS, DType
from tirc.syntax import spellings
from tirc.syntax.lexer import Node

MAX_LANES: Final = 4_096

_ARITHMETIC: Final[dict[str, Callable[[Any, Any], int | float]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
_TRUTHS: Final = {"True": True, "False": False}


class Literals:
    """Reads the nodes of one source. `imports` maps each imported name to its full dotted name."""

    def __init__(self, source: Source, imports: dict[str, str]) -> None:
        self.source = source
        self.imports = imports

    def span(self, node: Node, last: Node | None = None) -> Span:
        return Span(self.source, node.start, (last or node).end)

    def error(
        self, message: str, node: Node, hint: str | None = None, notes: Iterable[Diagnostic] = ()
    ) -> TircError:
        return TircError(message, self.span(node), hint=hint, notes=notes)

    def written(self, node: Node) -> str:
        """The node's text, short enough for a message."""
        text = " ".join(self.source.text[node.start : min(node.end, node.start + 200)].split())
        return text if len(text) <= 60 else f"{text[:57]}..."

    def path(self, node: Node) -> str:
        """The canonical name of a dotted name such as `tir.block`, and "" for any other node."""
        name = ""
        while node.kind == "attribute":
            name = f".{node.args[1].text}{name}"
            node = node.args[0]
        return _canonical(self.imports.get(node.text, node.text) + name) if node.kind == "NAME" else ""

    def called(self, node: Node) -> str:
        """The canonical name that `node` calls, or ""."""
        return self.path(node.args[0]) if node.kind == "call" else ""

    def string(self, node: Node) -> str:
        if node.kind != "string":
            raise self.error(f"expected a string, found `{self.written(node)}`", node)
        return "".join([self._unquote(part) for part in node.args])

    def _unquote(self, token: Node) -> str:
        text = token.text
        if text[0] in "\"'" and text[1] != text[0] and "\\" not in text and "\0" not in text:
            return text[1:-1]
        if "f" in text[: text.index(text[-1])].lower():
            raise self.error("an f-string is Python metaprogramming", token, spellings.METAPROGRAMMING)
        import ast
        import warnings

        try:
            with warnings.catch_warnings(action="ignore"):  # an unknown escape stands for itself
                value = ast.literal_eval(text)
            return (value if isinstance(value, bytes) else str(value).encode()).decode()
        except (SyntaxError, ValueError):
            raise self.error("this string has an escape or a character that is not text", token) from None

    def literal(self, node: Node) -> int | float | None:
        """The value of a number with or without a sign, of True or False, or of `float("inf")`."""
        match node:
            case Node("NUMBER"):
                return self._number(node)
            case Node("NAME"):
                return _TRUTHS.get(node.text)
            case Node("unary", [Node("-" | "+" as sign), operand]) if operand.kind in ("NUMBER", "call"):
                value = self.literal(operand)
                return -value if value is not None and sign == "-" else value
            case Node("call", [Node("NAME", text="float"), Node("string") as text]):
                return self.float_in(text)
        return None

    def _number(self, token: Node) -> int | float:
        text = token.text
        try:
            if text[:2].lower() in ("0x", "0o", "0b"):
                value = int(text, 0)
            elif text.replace("_", "").isdigit():
                value = int(text)
            else:
                return float(text)
        except ValueError:
            raise self.error(f"`{self.written(token)}` is not a number", token) from None
        if value.bit_length() > 1023:
            raise self.error("this number is too large for any type", token)
        return value

    def float_in(self, node: Node) -> float:
        try:
            return float(self.string(node))
        except ValueError:
            raise self.error(f"{self.written(node)} is not a number", node) from None

    def number(self, node: Node) -> int | float | None:
        """The value that Python would give a literal, or arithmetic on nothing but literals."""
        if node.kind == "unary" and node.args[0].kind == "-":
            value = self.number(node.args[1])
            return None if value is None else -value
        if node.kind != "binary" or (op := node.args[1].kind) not in _ARITHMETIC:
            return self.literal(node)
        if (b := self.number(node.args[2])) is None or (a := self.number(node.args[0])) is None:
            return None
        try:
            if op in ("**", "<<") and b > 1024:
                raise OverflowError
            value = _ARITHMETIC[op](a, b)
            float(value)
        except (ArithmeticError, TypeError, ValueError):
            raise self.error(f"`{self.written(node)}` has no value that a type can hold", node) from None
        return value

    def flag(self, node: Node | None) -> bool:
        if node is not None and (node.kind != "NAME" or node.text not in _TRUTHS):
            raise self.error("expected True or False", node)
        return node is not None and _TRUTHS[node.text]

    def lanes(self, count: int, node: Node) -> int:
        if not 1 <= count <= MAX_LANES:
            raise self.error(f"a vector has 1 to {MAX_LANES:,} lanes, not {count}", node)
        return count

    def type_named(self, name: str, node: Node) -> DType | None:
        """The type called `name`, if there is one."""
        scalar, vector, lanes = name.partition("x")
        found = SCALARS.get(spellings.TYPES.get(scalar, scalar))
        if found is None and scalar.startswith(
            ("float8", "float6_", "float4", "e4m3", "e5m2", "int4", "uint4")
        ):
            hint = "keep it packed in a uint8 buffer, and convert it with shifts and masks"
            raise self.error(f"tirc has no {scalar} type", node, hint)
        if found is None or not vector:
            return found
        if "vscale" in lanes:
            raise self.error("tirc has no scalable vectors", node, "use a fixed number of lanes")
        if not lanes.isdecimal() or len(lanes) > 9 or found.kind in ("handle", "void"):
            return None
        return found.with_lanes(self.lanes(int(lanes), node))

    def type_at(self, path: str, node: Node) -> DType | None:
        """The type that a canonical name such as "T.int32" names, if any."""
        return self.type_named(path[2:], node) if path.startswith("T.") else None

    def dtype(self, node: Node) -> DType:
        """A type as a string, as `T.int32`, or as one of the ways to write a pointer."""
        if node.kind == "string":
            name = self.string(node)
            if found := self.type_named(name, node):
                return found
            raise self.error(f"unknown type {self.written(node)}", node, suggest(name, SCALARS))
        if node.kind == "attribute" and node.args[1].text == "ty":
            return self.dtype(node.args[0])
        if node.kind in ("call", "subscript") and self.path(node.args[0]) == "T.handle":
            return HANDLE
        if self.called(node) == "T.type_annotation":
            return self.dtype(Arguments(self, node, "dtype")["dtype"])
        name = self.path(node)
        if found := self.type_at(name, node):
            return found
        hint = suggest(name, [f"T.{known}" for known in (*SCALARS, "Buffer")])
        raise self.error(f"`{self.written(node)}` is not a type", node, hint or "write one such as T.int32")


@cache
def _canonical(name: str) -> str:
    space = max((each for each in spellings.NAMESPACES if name.startswith(f"{each}.")), key=len, default="")
    if space:
        name = spellings.NAMESPACES[space] + name[len(space) :]
    return spellings.FORMS.get(name, name)


def is_none(node: Node) -> bool:
    return node.kind == "NAME" and node.text == "None"


def elements(node: Node) -> Sequence[Node]:
    """What a tuple or a list holds. Anything else stands for a list of itself."""
    return node.args if node.kind in ("tuple", "list") else (node,)


class Arguments:
    """The arguments of a call, by the names of its parameters.

    In `signature`, "name?" is optional and "*" collects the other positional arguments in `rest`;
    parameters after it are given by keyword. `None` is an argument left out. Older releases ended any call
    with `dtype=`: it stands in for a parameter of that name wherever that is, and is otherwise ignored.
    """

    def __init__(self, reader: Literals, node: Node, signature: str) -> None:
        self.node = node
        self.span = reader.span(node)
        self.rest: list[Node] = []
        self._reader = reader
        self._given: dict[str, Node] = {}
        positional, names, required = _parameters(signature)
        values = []
        for arg in node.args[1:]:
            if arg.kind == "keyword":
                self._keyword(arg, names)
            else:
                values.append(arg)
        if "dtype" in self._given:
            positional = [name for name in positional if name != "dtype"]
        for name, value in zip(positional, values, strict=False):
            self._give(name, value)
        self.rest = values[len(positional) :]
        if self.rest and "*" not in signature:
            count = f"{len(positional)} argument{'s' * (len(positional) != 1)}"
            raise reader.error(
                f"{self.title} takes {count}, not {len(values)}", self.rest[0], self._usage(names)
            )
        for name in required:
            if self.get(name) is None:
                raise reader.error(f"{self.title} needs its argument `{name}`", node, self._usage(names))

    @property
    def title(self) -> str:
        """What is called, as the user wrote it."""
        return self._reader.written(self.node.args[0])

    def __getitem__(self, name: str) -> Node:
        return self._given[name]

    def get(self, name: str) -> Node | None:
        node = self._given.get(name)
        return None if node is None or is_none(node) else node

    def _usage(self, names: list[str]) -> str:
        return f"write {self.title}({', '.join(names)})"

    def _keyword(self, keyword: Node, names: list[str]) -> None:
        key, value = keyword.args
        name = key.text if key.text in names else spellings.KEYWORDS.get(key.text, key.text)
        if name in names:
            self._give(name, value)
        elif name != "dtype":
            hint = suggest(name, names) or self._usage(names)
            raise self._reader.error(f"{self.title} has no argument `{key.text}`", key, hint)

    def _give(self, name: str, value: Node) -> None:
        if name in self._given:
            raise self._reader.error(f"{self.title} is given its argument `{name}` twice", value)
        self._given[name] = value


@cache
def _parameters(signature: str) -> tuple[list[str], list[str], list[str]]:
    """Those that can be given by position, all of them, and those that must be given."""
    words = signature.replace("*", "").split()
    positional = [word.rstrip("?") for word in signature.partition("*")[0].split()]
    return positional, [word.rstrip("?") for word in words], [word for word in words if word[-1] != "?"]
