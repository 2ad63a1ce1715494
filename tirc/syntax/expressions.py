"""Reading expressions: names, operators, loads and the attributes of buffers. `calls` reads calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Final, cast

from tirc.errors import Source, TircError, note, suggest
from tirc.ir import build
from tirc.ir.dtype import FLOAT32, HANDLE, INT32, DType
from tirc.ir.expr import Buffer, Const, Data, Expr, Load, Not, Op, Ramp, Shuffle, Str, Var
from tirc.ir.stmt import PrimFunc
from tirc.syntax import spellings, typed
from tirc.syntax.calls import read_call
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Literals, elements
from tirc.syntax.scope import Counters, Meaning, Scalar, Scope, Thread
from tirc.syntax.tree import parse_tree

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader

ZERO: Final = Const(0, INT32)
_NOT_VALUES: Final = {"anonymous": "a lambda", "star": "a `*` argument", "keyword": "a keyword argument"}


class ExprReader(Literals):
    """The expressions of one function.

    Whether a name is assigned again, or a parameter's offset is ever read, shows only after its
    declaration. So the declaration's position is added to `revised`, and the function is read once more.
    """

    def __init__(self, module: ModuleReader, revised: set[int]) -> None:
        super().__init__(module.source, module.imports)
        self.module = module
        self.revised = revised
        self.scope = Scope()
        #: Variables that are declared but that nothing gives a value yet, each with its first use.
        self.unbound: dict[Var, Node | None] = {}
        #: The scalar parameters and the sizes, and those of the pointer parameters that nothing has used.
        self.signature: set[Var] = set()
        self.untouched: set[Var] = set()
        #: The position of each declaration that could be revised.
        self.revisable: dict[Var | Buffer, int] = {}
        #: Whether a shuffle or a part of an allreduce has been read.
        self.has_collectives = False

    def expr(self, node: Node) -> Expr:
        read = _READERS.get(node.kind)
        if read is None:
            raise self.error(f"expected a value, found {_NOT_VALUES.get(node.kind, f'a {node.kind}')}", node)
        try:
            return read(self, node)
        except typed.Mistyped as fault:
            raise self.located(fault, node) from None

    def located(self, fault: typed.Mistyped, node: Node) -> TircError:
        """`fault`, at the place inside `node` that it is about."""
        _, message, span, _, hint = fault.diagnostic
        if span is not None and node.start <= span.start < node.end:
            return TircError(message, span, hint=hint)
        stack = [node]
        while stack and not (span is not None and stack[-1].text == span.text):
            stack += stack.pop().args[::-1]
        return self.error(message, stack[-1] if stack else node, hint)

    def exprs(self, nodes: Iterable[Node], read: Callable[[Node], Expr] | None = None) -> list[Expr]:
        """The values of `nodes`, with `*A.shape` and `*[a, b]` spread out."""
        values: list[Expr] = []
        for node in nodes:
            if node.kind == "star":
                values += self.sequence(node.args[0], read)
            else:
                values.append((read or self.expr)(node))
        return values

    def sequence(self, node: Node, read: Callable[[Node], Expr] | None = None) -> list[Expr]:
        """The values of a tuple, a list, `A.shape`, `A.strides` or several loops; or one value."""
        layout = self._layout(node)
        return self.exprs(elements(node), read) if layout is None else list(layout)

    def _layout(self, node: Node) -> tuple[Expr, ...] | None:
        if isinstance(meaning := self.meaning(node), Counters):
            return meaning.vars
        if node.kind != "attribute" or node.args[1].text not in ("shape", "strides"):
            return None
        buffer = self.buffer(node.args[0])
        return buffer.shape if node.args[1].text == "shape" else buffer.strides

    def integer(self, node: Node, what: str = "this") -> Expr:
        return typed.scalar(typed.integral(self.expr(node), what), what)

    def test(self, node: Node) -> Expr:
        return typed.scalar(typed.condition(self.expr(node)), "a statement's condition")

    def constant(self, node: Node, what: str) -> int:
        value = self.number(node)
        if value is None:
            value = build.int_value(self.expr(node))
        if not isinstance(value, int) or abs(value) >= 2**63:
            raise self.error(f"{what} must be an integer constant", node)
        return int(value)

    def element(self, node: Node, dtype: DType) -> Expr:
        """One of the values in a table of `dtype` constants."""
        value = self.number(node)
        if value is None:
            return typed.convert(self.expr(node), dtype)
        return build.broadcast(typed.constant(value, dtype.scalar, self.span(node)), dtype.lanes)

    def argument(self, node: Node) -> Expr:
        """What an extern call or an attribute can take: also a string, or a buffer as its pointer."""
        if node.kind == "string":
            return Str(self.string(node), self.span(node))
        if isinstance(meaning := self.meaning(node), Buffer):
            return Data(meaning, False, self.span(node))
        value = self.expr(node)
        return typed.numeric(value) if value.dtype.kind == "void" else value

    def dtype(self, node: Node) -> DType:
        if node.kind == "attribute" and node.args[1].text == "dtype":
            owner = self.meaning(node.args[0])
            return owner.dtype if isinstance(owner, Buffer) else self.expr(node.args[0]).dtype
        return super().dtype(node)

    def quoted(self, node: Node) -> tuple[Node, list[Node]]:
        """The expression inside a string such as "n * 2", and the variables that it names."""
        try:
            lines = parse_tree(Source(self.source.name, self.string(node))).statements
        except TircError as error:
            raise self.error(f"in this quoted size: {error.diagnostic.message}", node) from None
        if [line.kind for line in lines] != ["expression"]:
            raise self.error("a quoted size must be one expression", node)
        names, stack = [], [(lines[0], True)]
        while stack:
            part, is_value = stack.pop()
            part.start, part.end = node.start, node.end
            if part.kind == "NAME" and is_value:
                names.append(part)
            for place, arg in enumerate(part.args):
                is_callee = place == 0 and part.kind in ("call", "keyword")
                stack.append((arg, is_value and part.kind != "attribute" and not is_callee))
        return lines[0].args[0], names

    # Names

    def meaning(self, node: Node) -> Meaning | None:
        """What `node` stands for, if it is a name in scope."""
        if node.kind != "NAME":
            return None
        meaning = self.scope.visible.get(node.text)
        return self.outer(node) if meaning is None else meaning

    def outer(self, name: Node) -> Meaning | None:
        """What a name means that the function has not bound."""
        raise NotImplementedError

    def unknown(self, name: Node) -> TircError:
        if name.text == "metadata":
            hint = f"remove the attribute that holds it; or, for a constant, {spellings.CONSTANTS}"
            return self.error("`metadata[...]` is data that TVM left out of the text", name, hint)
        if ended := self.scope.ended.get(name.text):
            hint = "a name ends with the loop, block or branch that binds it: declare it before that"
            return self.error(
                f"`{name.text}` is out of scope here", name, hint, [note("it is bound here", ended)]
            )
        return self.error(f"unknown name `{name.text}`", name, suggest(name.text, self.scope.visible))

    def buffer(self, node: Node) -> Buffer:
        meaning = self.meaning(node)
        if isinstance(meaning, Buffer):
            return meaning
        if meaning is None and node.kind == "NAME":
            raise self.unknown(node)
        is_pointer = isinstance(meaning, Expr) and meaning.dtype.kind == "handle"
        hint = "give it a shape with T.match_buffer, and use that buffer" if is_pointer else None
        raise self.error(f"`{self.written(node)}` is not a buffer", node, hint)

    def revise(self, declared: Meaning | None) -> bool:
        """Asks for the fuller kind of declaration, if `declared` has one."""
        if isinstance(declared, Var | Buffer) and declared in self.revisable:
            self.revised.add(self.revisable[declared])
            return True
        return False

    def offset(self, buffer: Buffer) -> Expr:
        self.revise(buffer)
        return ZERO if buffer.offset is None else buffer.offset

    def callee(self, node: Node) -> PrimFunc | None:
        """The function of the module that `node` names, if any."""
        raise NotImplementedError

    def _name(self, node: Node) -> Expr:
        meaning = self.meaning(node)
        if isinstance(meaning, Expr):
            if isinstance(meaning, Var) and meaning in self.unbound and self.unbound[meaning] is None:
                self.unbound[meaning] = node
            elif meaning.dtype is HANDLE:
                self.untouched -= {meaning}
            return meaning
        if isinstance(meaning, Scalar):
            return Load(meaning.buffer, (ZERO,), None, self.span(node))
        if isinstance(meaning, Buffer):
            hint = f"read an element with {node.text}[{', '.join(['...'] * len(meaning.shape)) or '()'}]"
            raise self.error(f"`{node.text}` is a buffer, not a value", node, hint)
        if isinstance(meaning, Thread):
            hint = f"launch it first, with T.launch_thread({node.text}, extent)"
            raise self.error(f"the thread index `{node.text}` has no value here", node, hint)
        if meaning is not None or node.text == "None":
            raise self.error(f"`{node.text}` is not a value", node)
        if node.text in ("True", "False"):
            return self._literal(node)
        raise self.unknown(node)

    # Accesses

    def indices(self, buffer: Buffer, nodes: Sequence[Node], whole: Node) -> tuple[Expr, ...]:
        """The indices of an access. The last may be a vector, or a slice that stands for one."""
        nodes = elements(nodes[0]) if len(nodes) == 1 else nodes
        values: list[Expr] = []
        for node in nodes:
            if node.kind == "star":
                values += self.sequence(node.args[0])
            elif isinstance(meaning := self.meaning(node), Counters):
                values += meaning.vars
            elif node.kind != "slice":
                values.append(self.expr(node))
            else:
                self.check_rank(buffer, len(nodes), whole)
                values.append(self._ramp(node, buffer.shape[min(len(values), len(nodes) - 1)]))
        self.check_rank(buffer, len(values), whole)
        for place, index in enumerate(values, 1):
            if index.dtype.lanes > 1 and (place < len(values) or buffer.dtype.lanes > 1):
                which = "its elements are vectors" if place == len(values) else "only the last index can be"
                message = f"this index of {buffer.name} cannot be a vector: {which}"
                raise typed.Mistyped(message, index.span)
        return tuple([typed.integral(index, "an index") for index in values])

    def check_rank(self, buffer: Buffer, count: int, access: Node) -> None:
        rank = len(buffer.shape)
        if count != rank:
            message = f"{buffer.name} has {rank} dimension{'s' * (rank != 1)}, but is given {count} "
            hint = None if rank else f"write {buffer.name}[()]"
            notes = [note(f"{buffer.name} is declared here", buffer.span)]
            raise self.error(message + ("index" if count == 1 else "indices"), access, hint, notes)

    def bounds(self, node: Node, size: Expr) -> tuple[Expr, Expr, int]:
        """The start, stop and step of a slice of a dimension of `size`."""
        parts: list[Node | None] = [None]
        for arg in node.args:
            if arg.kind == ":":
                parts.append(None)
            else:
                parts[-1] = arg
        first, last, step = [*parts, None][:3]
        stop = size if last is None else self.integer(last, "a slice's stop")
        start = Const(0, stop.dtype) if first is None else self.integer(first, "a slice's start")
        return start, stop, 1 if step is None else self.constant(step, "a slice's step")

    def _ramp(self, node: Node, size: Expr) -> Expr:
        start, stop, step = self.bounds(node, size)
        length = typed.distance(start, stop)
        if length is None or not step:
            hint = "write it as start:start + lanes, or as T.Ramp(start, step, lanes)"
            raise self.error("a slice is a vector, so its length must be a constant", node, hint)
        lanes, span = self.lanes(-(-length // step), node), self.span(node)
        return start if lanes == 1 else Ramp(start, typed.constant(step, start.dtype, span), lanes, span)

    def _subscript(self, node: Node) -> Expr:
        base, *subscripts = node.args
        meaning = self.meaning(base)
        if isinstance(meaning, Buffer):
            return Load(meaning, self.indices(meaning, subscripts, node), None, self.span(node))
        layout = self._layout(base)
        vector = self.expr(base) if layout is None else ZERO
        count = vector.dtype.lanes if layout is None else len(layout)
        if layout is None and count == 1:
            self.buffer(base)
        place = self.constant(subscripts[0], "this index")
        if len(subscripts) > 1 or not -count <= place < count:
            raise self.error(f"`{self.written(base)}` takes one index, which is less than {count}", node)
        return Shuffle((vector,), (place % count,), self.span(node)) if layout is None else layout[place]

    def _attribute(self, node: Node) -> Expr:
        base, name = node.args
        if name.text == "data":
            return Data(self.buffer(base), False, self.span(node))
        if name.text == "elem_offset":
            return self.offset(self.buffer(base))
        if base.kind == "NAME" and self.meaning(base) is None and base.text not in spellings.NAMESPACES:
            raise self.error(
                f"`{self.written(node)}` is Python, not TensorIR", node, spellings.METAPROGRAMMING
            )
        hint = "a buffer has .data, .elem_offset, .shape[i] and .strides[i]" if self.meaning(base) else None
        raise self.error(f"`{self.written(node)}` is not a value", node, hint)

    # Operators

    def _literal(self, node: Node) -> Expr:
        value = self.literal(node)
        assert value is not None
        return typed.literal(value, self.span(node))

    def _unary(self, node: Node) -> Expr:
        sign, operand = node.args
        if self.literal(node) is not None:
            return self._literal(node)
        value, span = self.expr(operand), self.span(node)
        if sign.kind == "not":
            return Not(typed.condition(value), span)
        if sign.kind == "~":
            if isinstance(value, Const) and value.dtype.name == "uint64":  # how those past 2**63 are printed
                return Const(value.dtype.wrap(~int(value.value)), value.dtype, span)
            return typed.invert(value, span)
        return typed.negative(value, span) if sign.kind == "-" else typed.numeric(value)

    def _binary(self, node: Node) -> Expr:
        left, sign, right = node.args
        if sign.kind == "**" and (value := self.number(node)) is not None:
            return typed.literal(value, self.span(node))
        a, b = self.expr(left), self.expr(right)
        if sign.kind == "/" and a.dtype.is_int and b.dtype.is_int and self.number(node) is not None:
            a = build.cast(a, FLOAT32)  # 1 / 3 is a third, as in Python
        return self.operate(sign.kind, a, b, node)

    def operate(self, sign: str, a: Expr, b: Expr, node: Node) -> Expr:
        if sign == "**":
            return typed.float_math("pow", (a, b), self.span(node))
        result = typed.binary(cast(Op, sign), a, b, self.span(node))
        if sign == "/" and not result.dtype.is_float:
            hint = "write `//` to round down or T.Div to round towards zero, or cast to a float type"
            raise self.error("`/` on integers does not say how to round", node, hint)
        return result

    def _compare(self, node: Node) -> Expr:
        values, span = [self.expr(operand) for operand in node.args[::2]], self.span(node)
        for value in values[1:-1]:
            typed.repeated(value)
        tests = [
            self.operate(sign.kind, values[i], values[i + 1], node) for i, sign in enumerate(node.args[1::2])
        ]
        return reduce(lambda a, b: typed.binary("and", a, b, span), tests)

    def _conditional(self, node: Node) -> Expr:
        then, test, otherwise = [self.expr(arg) for arg in node.args]
        return typed.select(test, then, otherwise, "if_then_else", self.span(node))

    def _call(self, node: Node) -> Expr:
        return self._literal(node) if self.literal(node) is not None else read_call(self, node)


_READERS: Final[dict[str, Callable[[ExprReader, Node], Expr]]] = {
    "NAME": ExprReader._name,
    "NUMBER": ExprReader._literal,
    "subscript": ExprReader._subscript,
    "attribute": ExprReader._attribute,
    "unary": ExprReader._unary,
    "binary": ExprReader._binary,
    "compare": ExprReader._compare,
    "conditional": ExprReader._conditional,
    "call": ExprReader._call,
}
