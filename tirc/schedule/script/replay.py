"""Replaying a schedule file: a TVM trace, with or without the Python that surrounds it in a script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from tirc.errors import Source, Span, TircError, note
from tirc.ir import Module
from tirc.ir.rewrite import deep
from tirc.schedule.script.arguments import Argument, call_step
from tirc.schedule.script.values import NOT_PYTHON, Evaluator, Names, Value, describe
from tirc.schedule.state import Schedule
from tirc.schedule.steps import find_step
from tirc.syntax import as_source
from tirc.syntax.functions import parts_of
from tirc.syntax.lexer import Node
from tirc.syntax.tree import parse_tree

#: What a script calls on its schedule to look at it, or to seed it.
_IGNORED: Final = ("show", "mod.show", "trace.show", "seed", "remove_rv")


def replay(sch: Schedule, source: Source | str) -> Module:
    """The module after every line of `source`."""
    script = Script(as_source(source, "<schedule>"))
    for line in script.lines:
        script.run(line, sch)
    return sch.module


class Script(Evaluator):
    """A schedule file, as `lines` to `run` in order. Making one finds what is wrong with its outline."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._receivers = {"sch"}  # what the file calls the schedule
        self._function: str | None = None
        self._names: dict[str, Value] = {}
        self._sch: Schedule | None = None
        #: The name of the last step that ran.
        self.step = ""
        self.lines = list(self._outline(parse_tree(source).statements))

    def _outline(self, statements: Sequence[Node]) -> Iterator[Node]:
        for node in statements:
            match node:
                case Node("imports" | "imports_from" | "return_value") | Node("jump", [Node("pass")]):
                    if node.kind == "return_value" and node is not statements[-1]:
                        raise self.error("the lines after this `return` would never run", node, "remove them")
                    yield from (it for it in node.args if it.kind == "call")
                case Node("function_def" | "class_def") if node.args[0].kind == "decorator":
                    hint = "give the program as FILE, and only the schedule's steps with -s"
                    raise self.error("this is a program, not a schedule", node.args[0], hint)
                case Node("function_def"):
                    yield from self._outline(self._wrapped(parts_of(node)))
                case Node("assign", [Node("NAME") as name, value]) if self.called(value).endswith("Schedule"):
                    self._receivers.add(name.text)
                case Node("expression", [value]):
                    if value.kind != "string" and not self._is_ignored(self.called(value)):
                        yield value
                case Node("assign"):
                    yield node
                case _:
                    first_line = self.source.text[node.start : node.end].partition("\n")[0]
                    span = Span(self.source, node.start, node.start + len(first_line))
                    raise TircError("a schedule has only steps and assignments", span, hint=NOT_PYTHON)

    def _wrapped(self, parts: dict[str, Node]) -> Sequence[Node]:
        """The body of `def apply_trace(sch)`."""
        name, parameters = parts["NAME"], parts["parameters"].args
        if self._function is not None or len(parameters) != 1:
            raise self.error("a schedule has at most one function, such as `def apply_trace(sch):`", name)
        self._function = name.text
        self._receivers.add(parameters[0].args[0].text)
        return parts["suite"].args

    def _is_ignored(self, called: str) -> bool:
        receiver, _, method = called.partition(".")
        return called in ("print", self._function) or (receiver in self._receivers and method in _IGNORED)

    def run(self, line: Node, sch: Schedule) -> None:
        self._sch = sch
        known = len(sch.remarks)
        with deep:
            value = self.value(line.args[-1] if line.kind == "assign" else line, self._names)
        for target in line.args[:-1] if line.kind == "assign" else ():
            self._assign(target, value)
        sch.remarks[known:] = [it._replace(span=it.span or self.span(line)) for it in sch.remarks[known:]]

    def _assign(self, target: Node, value: Value) -> None:
        if target.kind == "NAME" and target.text not in (*self._receivers, "None", "True", "False"):
            self._names[target.text] = value
            return
        if target.kind not in ("tuple", "list"):
            raise self.error(f"a schedule cannot assign to `{self.written(target)}`", target)
        if not isinstance(value, list):
            raise self.error(
                f"cannot unpack {describe(value)}", target, "assign it to one name, with no comma"
            )
        stars = [position for position, it in enumerate(target.args) if it.kind == "star"]
        spare = len(value) - len(target.args)
        if len(stars) > 1:
            raise self.error("only one name can take the rest", target.args[stars[1]])
        if spare < -1 if stars else spare:
            count = len(target.args) - len(stars)
            names = f"{count} name{'s' * (count != 1)}"
            hint = f"the list holds {', '.join(map(describe, value[:30]))}" if value else None
            raise self.error(f"cannot unpack a list of {len(value)} into {names}", target, hint)
        if stars:
            at = stars[0]
            value = [*value[:at], value[at : at + spare + 1], *value[at + spare + 1 :]]
        for part, item in zip(target.args, value, strict=True):
            self._assign(part.args[0] if part.kind == "star" else part, item)

    def call(self, node: Node, names: Names) -> Value:
        callee, *operands = node.args
        if callee.kind != "attribute" or callee.args[0].text not in self._receivers:
            return super().call(node, names)
        if names is not self._names:
            raise self.error("a lambda cannot take a step", node)
        name = callee.args[1]
        arguments = [argument for operand in operands for argument in self._arguments(operand)]
        if name.text == "get" and len(arguments) == 1 and isinstance(arguments[0].value, int):
            return arguments[0].value  # a sampled value is its decision already
        assert self._sch is not None
        place = self.span(name)
        try:
            function = find_step(name.text)
            place = self.span(node)
            result = call_step(function, self._sch, arguments)
        except TircError as error:
            raise located(error, place) from None
        self.step = function.__name__
        return result

    def _arguments(self, node: Node) -> list[Argument]:
        if node.kind == "keyword":
            return [Argument(node.args[0].text, self.value(node.args[1], self._names), self.span(node))]
        return [Argument(None, value, self.span(node)) for value in self.items([node], self._names)]


def located(error: TircError, span: Span) -> TircError:
    """`error`, at `span` of the schedule. A place that it had in the program becomes its first note."""
    _, message, own, notes, hint = error.diagnostic
    if own is not None and own.source is span.source:
        return error
    if own is not None:
        notes = (note("in this part of the program", own), *notes)
    return TircError(message, span, notes=notes, hint=hint)
