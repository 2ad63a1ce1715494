"""Writing the Python that a program is translated into.

The text holds only integers and names made here: v1 for a variable, k1 for an object and f1 for a
function. Nothing that the user wrote becomes code. Python limits how deep blocks and expressions
nest, so whatever grows too deep moves into a function of its own, which takes the variables it uses.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Final, NamedTuple

from tirc.backend.interpreter.undefined import Undefined, known, spreading
from tirc.errors import Diagnostic, Span, note

#: Past every value that one operation on 64-bit integers can give.
UNBOUNDED: Final = 1 << 130

_MAX_EXPRESSION_DEPTH: Final = 32
_MAX_BLOCK_DEPTH: Final = 10
_VARIABLE: Final = re.compile(r"\bv(\d+)\b")


class Code(NamedTuple):
    """A Python expression that needs no more brackets, and what is known of its value."""

    text: str
    low: int = -UNBOUNDED  # bounds, if it is an integer; they spare most checks and most wrapping
    high: int = UNBOUNDED
    unsure: bool = False  # it may be an Undefined
    effects: bool = False
    depth: int = 0  # 0 for a name or a literal

    def __str__(self) -> str:
        return self.text

    @property
    def value(self) -> int | None:
        """The value of an integer that needs no evaluation."""
        return self.low if self.low == self.high and not (self.depth or self.unsure) else None

    def within(self, low: int, high: int) -> Code:
        return self._replace(low=low, high=high)


def literal(value: int) -> Code:
    return Code(str(value) if value >= 0 else f"({value})", value, value)


def compose(text: str, *parts: Code, depth: int = 1) -> Code:
    """The expression `text`, in which `parts` occur."""
    deepest, unsure, effects = 0, False, False
    for part in parts:
        deepest, unsure, effects = max(deepest, part.depth), unsure or part.unsure, effects or part.effects
    return Code(text, unsure=unsure, effects=effects, depth=deepest + depth)


def tuple_of(parts: Sequence[Code]) -> Code:
    return compose(f"({''.join([f'{part}, ' for part in parts])})", *parts)


class Counter(NamedTuple):
    """A loop variable: its name in the program, and in the translation."""

    name: str
    variable: str


@dataclass(slots=True)
class _Line:
    text: str
    indent: int
    counters: tuple[Counter, ...] = ()


@dataclass
class Frame:
    """A Python function that is being written."""

    lines: list[_Line] = field(default_factory=list)
    indent: int = 1
    counters: tuple[Counter, ...] = ()  # of its loops that are open
    loops: int = 0  # how many loops are open, `while` loops included
    signals: dict[str, None] = field(default_factory=dict)  # the kinds of jump that leave it


class Source:
    def __init__(self) -> None:
        self.frame = Frame()
        self._count = 0
        self._lines: list[_Line] = []
        self._globals: dict[str, object] = {}
        self._names: dict[int, Code] = {}
        self._spreading = cache(spreading)

    def name(self, prefix: str = "v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    @property
    def mark(self) -> int:
        """Tells the variables made so far from those made later."""
        return self._count

    def constant(self, value: object) -> Code:
        if id(value) not in self._names:
            name = self.name("k")
            self._globals[name], self._names[id(value)] = value, Code(name)
        return self._names[id(value)]

    def call(self, function: Callable[..., object], *operands: Code) -> Code:
        return compose(f"{self.constant(function)}({', '.join([part.text for part in operands])})", *operands)

    def apply(self, function: Callable[..., object], *operands: Code) -> Code:
        """A call of a pure function, whose result is undefined if an operand is."""
        unsure = any(operand.unsure for operand in operands)
        return self.call(self._spreading(function) if unsure else function, *operands)

    def known(self, code: Code, what: str, span: Span | None) -> Code:
        """`code`, at a place where an undefined value is an error."""
        if not code.unsure:
            return code
        checked = self.call(known, code, self.constant(what), self.constant(span))
        return checked._replace(low=code.low, high=code.high, unsure=False)

    def is_undefined(self, text: str) -> str:
        return f"type({text}) is {self.constant(Undefined)}"

    def twice(self, code: Code) -> tuple[str, str]:
        """Texts that evaluate `code`, and that give its value again afterwards."""
        if not code.depth:
            return code.text, code.text
        name = self.name()
        return f"({name} := {code})", name

    def line(self, text: str) -> None:
        self.frame.lines.append(_Line(text, self.frame.indent, self.frame.counters))

    def hold(self, code: Code) -> Code:
        """Evaluates `code` here, once."""
        if not code.depth:
            return code
        name = self.name()
        self.line(f"{name} = {code}")
        return Code(name, code.low, code.high, code.unsure)

    def hold_if_used(self, translate: Callable[[], Code]) -> Callable[[], Code]:
        """Like `hold`, but the code is translated and placed here only when something asks for it."""
        name = self.name()
        self.line("pass")
        line = self.frame.lines[-1]
        held: list[Code] = []

        def use() -> Code:
            if not held:
                code = translate()
                line.text = f"{name} = {code}"
                held.append(Code(name, code.low, code.high, code.unsure))
            return held[0]

        return use

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        length = len(self.frame.lines)
        self.frame.indent += 1
        yield
        if len(self.frame.lines) == length:
            self.line("pass")
        self.frame.indent -= 1

    @contextmanager
    def loop(self, header: str, *counters: Counter) -> Iterator[None]:
        frame, outer = self.frame, self.frame.counters
        with self.block(header):
            frame.counters, frame.loops = (*outer, *counters), frame.loops + 1
            yield
            frame.counters, frame.loops = outer, frame.loops - 1

    @contextmanager
    def aside(self, *counters: Counter) -> Iterator[Frame]:
        """Sends lines to a new frame, for `define` or `outline`."""
        outer, self.frame = self.frame, Frame(counters=counters)
        yield self.frame
        self.frame = outer

    @property
    def crowded(self) -> bool:
        """Whether a statement with a body should move to a function of its own."""
        return self.frame.indent > _MAX_BLOCK_DEPTH

    def define(self, name: str, parameters: Sequence[str], frame: Frame) -> None:
        self._lines += [
            _Line(f"def {name}({', '.join(parameters)}):", 0),
            *(frame.lines or [_Line("pass", 1)]),
        ]

    def outline(self, frame: Frame, mark: int, *, wait: bool = True) -> str:
        """A call of `frame`, which is given the variables that it uses from before `mark`.

        If it has a barrier, the call runs through it, or without `wait` gives a suspended thread.
        """
        text = "\n".join([line.text for line in frame.lines])
        parameters = [
            f"v{number}" for number in dict.fromkeys(_VARIABLE.findall(text)) if int(number) <= mark
        ]
        name = self.name("f")
        self.define(name, parameters, frame)
        call = f"{name}({', '.join(parameters)})"
        return f"(yield from {call})" if wait and "yield" in text else call

    def shallow(self, code: Code, mark: int) -> Code:
        """`code`, which was begun at `mark`, with room to nest it further."""
        if code.depth < _MAX_EXPRESSION_DEPTH:
            return code
        return code._replace(text=self.outline(Frame([_Line(f"return {code}", 1)]), mark), depth=1)

    def load(self, name: str) -> Callable[..., object]:
        """Compiles everything that was defined, and gives the function `name`."""
        text = "\n".join([" " * line.indent + line.text for line in self._lines])
        exec(compile(text, "<tirc interpreter>", "exec"), self._globals)
        function = self._globals[name]
        assert callable(function)
        return function

    def iteration(self, error: BaseException) -> list[Diagnostic]:
        """A note with the values of the loop variables at the moment of `error`."""
        values = [
            f"{counter.name}={frame.f_locals[counter.variable]}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals is self._globals and frame.f_code.co_name != "<listcomp>"
            for counter in self._lines[line - 1].counters
            if counter.variable in frame.f_locals
        ]
        return [note(f"this happens at {', '.join(values)}")] if values else []
