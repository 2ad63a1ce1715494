"""Reading statements: Python's own, and the dispatch to those that are written as calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

from tirc.errors import note
from tirc.ir.dtype import HANDLE, INT32, VOID, DType
from tirc.ir.expr import Buffer, Const, Expr, Load, Var
from tirc.ir.rewrite import Rewriter
from tirc.ir.stmt import Alloc, AttrValue, Body, Evaluate, If, Jump, Let, Stmt, Store, While
from tirc.ir.walk import declared
from tirc.syntax import buffers, controls, loops, spellings, typed
from tirc.syntax.body import Frames, Header
from tirc.syntax.expressions import ZERO, ExprReader
from tirc.syntax.forms import STATEMENTS, method
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements, is_none
from tirc.syntax.scope import Meaning, ModuleName, Scalar

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader


class StmtReader(ExprReader):
    """The body of one function."""

    def __init__(self, module: ModuleReader, revised: set[int]) -> None:
        super().__init__(module, revised)
        self.frames = Frames()
        #: The function as a block, and the innermost block.
        self.root = self.header = Header(self.frames.current, 0)
        #: Each parameter as written, and what it has become: a pointer may be matched to a buffer.
        self.params: dict[Var | Buffer, Var | Buffer] = {}
        self.attrs: dict[str, AttrValue] = {}
        #: None until an annotation or a `return` says.
        self.returns: DType | None = None
        #: How many loops enclose the statement being read.
        self.loops = 0
        #: The start and stop of loop variables and axes, and the tags of those that are threads.
        self.domains: dict[Var, tuple[Expr, Expr]] = {}
        self.threads: dict[Var, str] = {}
        #: Annotations that wait for the loop over a name.
        self.pragmas: dict[str, dict[str, AttrValue]] = {}

    def statements(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            try:
                _READERS[node.kind](self, node)
            except typed.Mistyped as fault:
                raise self.located(fault, node) from None

    def emit(self, stmt: Stmt) -> None:
        self.frames.current.append(stmt)
        if self.scope.depth == self.header.depth and not isinstance(stmt, Store):
            self.header.declared.update(dict.fromkeys(declared(stmt), stmt))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Names bound and frames opened inside end with the `with`."""
        depth = self.frames.depth
        with self.scope.nested():
            yield
            self.frames.close_to(depth)

    def body(self, nodes: Sequence[Node], header: Node) -> Body:
        """`nodes` as a body of their own."""
        bodies: list[Body] = []

        def close(body: Body) -> Body:
            bodies.append(body)
            return ()

        with self.nested():
            self.frames.open(self.span(header), close)
            self.statements(nodes)
        return bodies[0]

    def root_values(self) -> Rewriter:
        """Writes out the lets at the top of the function."""
        rewriter = Rewriter()
        for stmt in self.root.declared.values():
            if isinstance(stmt, Let) and stmt.value.exact:
                rewriter.values[stmt.var] = typed.repeated(rewriter.expr(stmt.value))
        return rewriter

    # Names

    def bind(self, name: Node, meaning: Meaning) -> None:
        self.scope.bind(name.text, meaning, self.span(name))

    def names(self, target: Node | None, count: int) -> Sequence[Node]:
        assert target is not None  # a form that declares is never read without one
        names = elements(target)
        if len(names) != count:
            raise self.error(f"expected {count} name{'s' * (count != 1)}, found {len(names)}", target)
        seen = set()
        for name in names:
            if name.kind != "NAME":
                raise self.error(f"expected a name, found `{self.written(name)}`", name)
            if name.text in seen and name.text != "_":
                raise self.error(f"`{name.text}` is bound twice here", name)
            seen.add(name.text)
        return names

    def one_name(self, target: Node | None) -> Node:
        return self.names(target, 1)[0]

    def size_type(self, node: Node) -> DType | None:
        """The type in `T.int32()` or `T.var("int32")`, which declare a variable and give it no value."""
        name = self.called(node)
        if name == "T.var":
            named = self.written(node.args[0]).endswith("Var")
            stated = Arguments(self, node, "name dtype?" if named else "dtype name?").get("dtype")
            return self.dtype(stated) if stated else INT32
        if name == "T.handle":
            return HANDLE
        has_value = any(arg.kind != "keyword" or arg.args[0].text != "is_size_var" for arg in node.args[1:])
        return None if has_value else self.type_at(name, node)

    def declare_size(self, name: Node, dtype: DType) -> Var:
        var = Var(name.text, dtype, self.span(name))
        self.unbound[var] = None
        self.bind(name, var)
        return var

    def declare_scalar(self, name: Node, dtype: DType) -> Buffer:
        if dtype.kind in ("handle", "void"):
            raise self.error(f"a {dtype} cannot be assigned again", name, "give each value a name of its own")
        buffer = Buffer(name.text, dtype, (Const(1, INT32),), "local", span=self.span(name))
        self.emit(Alloc(buffer, (), True, self.span(name)))
        self.bind(name, Scalar(buffer))
        return buffer

    def declare_value(self, name: Node, value: Expr, whole: Node, *, mutable: bool = True) -> None:
        """A let, or a scalar in memory if it is `mutable` and turns out to be assigned again."""
        if value.dtype is VOID:
            typed.numeric(value)
        if mutable and name.start in self.revised:
            self.emit(Store(self.declare_scalar(name, value.dtype), (ZERO,), value, None, self.span(whole)))
            return
        var = self._let(name.text, value, name, whole)
        if mutable:
            self.revisable[var] = name.start
        self.bind(name, var)

    def _let(self, text: str, value: Expr, name: Node, whole: Node) -> Var:
        var = Var(text, value.dtype, self.span(name), exact=value.exact)
        self.emit(Let(var, value, self.span(whole)))
        return var

    # Statements that are calls

    def form(self, node: Node, target: Node | None, *, in_with: bool = False) -> bool:
        """Reads `node` if it calls a statement form. `target` is what it is assigned to."""
        if node.kind != "call":
            return False
        name = self.called(node)
        form = STATEMENTS.get(name) or STATEMENTS.get(method(node.args[0], name))
        if form is None:
            return False
        fits = {"declares": target is not None, "acts": target is None, "either": True, "heads": in_with}
        if not fits[form.role]:
            title = self.written(node.args[0])
            raise self.error(f"{title} cannot be used like this", node, form.usage(title))
        form.read(self, Arguments(self, node, form.signature), target)
        return True

    def evaluate(self, node: Node, whole: Node) -> None:
        if not self.form(node, None):
            value = self.expr(node) if node.kind == "call" else self.argument(node)
            if not (isinstance(value, Const) and value == ZERO):  # how an empty body is written
                self.emit(Evaluate(value, self.span(whole)))

    def _expression(self, node: Node) -> None:
        value = node.args[0]
        if value.kind in ("call", "NUMBER"):
            self.evaluate(value, node)
        elif value.kind != "string":
            self.expr(value)
            hint = "assign with `=`" if value.kind == "compare" else "store it, or wrap it in T.evaluate"
            raise self.error("this value is not used", value, hint)

    def _with(self, node: Node) -> None:
        *items, suite = node.args
        if self.called(items[0].args[0]) == "T.If" and len(items) == 1:
            controls.read_if_frame(self, Arguments(self, items[0].args[0], "condition"), suite)
            return
        with self.nested():
            for item in items:
                if not self.form(item.args[0], item.args[1] if item.args[1:] else None, in_with=True):
                    self.expr(item.args[0])
                    raise self.error("this cannot follow `with`", item, "write `with T.sblock(name):`")
            self.statements(suite.args)

    # Assignments

    def _assign(self, node: Node) -> None:
        *targets, value = node.args
        if len(targets) == 1 and self._declaration(targets[0], value):
            return
        if len(targets) == 1 and targets[0].kind not in ("tuple", "list"):
            self._put(targets[0], self._assigned(value), node)
            return
        values = self.sequence(value, self._assigned)
        places = [elements(target) for target in targets]
        if any(len(each) != len(values) for each in places):
            raise self.error(
                f"the two sides of `=` have different lengths: the right has {len(values)}", node
            )
        is_new = all(place.kind == "NAME" and self.meaning(place) is None for place in places[0])
        if len(targets) > 1 or not is_new:  # every value is computed before any is stored
            values = [
                each if isinstance(each, Const) else self._let("value", each, value, node) for each in values
            ]
        for each in places:
            for place, new in zip(each, values, strict=True):
                self._put(place, new, node)

    def _assigned(self, node: Node) -> Expr:
        if node.kind in ("string", "list", "tuple", "dict", "anonymous"):
            raise self.error("a name for a Python object is metaprogramming", node, spellings.METAPROGRAMMING)
        return self.expr(node)

    def _declaration(self, target: Node, value: Node) -> bool:
        """Reads an assignment that computes nothing, if this is one."""
        if self.form(value, target):
            return True
        if value.kind == "tuple" and value.args and all(map(self._declares, value.args)):
            for name, each in zip(self.names(target, len(value.args)), value.args, strict=True):
                self._declaration(name, each)
        elif value.kind == "call" and (dtype := self.size_type(value)):
            self._size(self.one_name(target), dtype)
        elif isinstance(meaning := self.meaning(value), ModuleName | Buffer) and target.kind == "NAME":
            if self.meaning(target) not in (None, meaning):
                raise self.error(f"`{target.text}` already has a meaning", target, "choose another name")
            self.bind(target, meaning)
        else:
            return False
        return True

    def _declares(self, node: Node) -> bool:
        form = STATEMENTS.get(self.called(node))
        return self.size_type(node) is not None if form is None else form.role == "declares"

    def _size(self, name: Node, dtype: DType) -> None:
        """At the top of the function, the declaration of a size that the signature used only confirms it."""
        known = self.meaning(name)
        if self.scope.depth or not isinstance(known, Var) or known not in self.signature:
            self.declare_size(name, dtype)
        elif known.dtype is not dtype:
            notes = [note(f"it is {known.dtype} here", known.span)]
            raise self.error(f"`{name.text}` is declared again, as {dtype}", name, notes=notes)

    def _put(self, target: Node, value: Expr, whole: Node) -> None:
        meaning = self.meaning(target)
        if target.kind == "subscript" or isinstance(meaning, Scalar):
            self.store(self._place(target), value, whole)
        elif target.kind != "NAME":
            raise self.error(f"cannot assign to `{self.written(target)}`", target)
        elif meaning is None or (isinstance(meaning, Var) and meaning in self.unbound):
            self.declare_value(target, typed.convert(value, meaning.dtype) if meaning else value, whole)
        elif isinstance(meaning, Buffer):
            raise self.error(
                f"`{target.text}` is a buffer", target, f"store to an element, as in {target.text}[i] = ..."
            )
        elif not self.revise(meaning):
            notes = [note("it is bound here", meaning.span)] if isinstance(meaning, Expr) else []
            hint = "only a name made by `x = ...` or `x: T.int32 = ...` can be; choose another name"
            raise self.error(f"`{target.text}` cannot be assigned", target, hint, notes)

    def _place(self, target: Node) -> Load:
        if target.kind == "subscript":
            self.buffer(target.args[0])
        place = self.expr(target)
        assert isinstance(place, Load)
        return place

    def store(self, place: Load, value: Expr, whole: Node) -> None:
        value = typed.convert(value, place.dtype)
        self.emit(Store(place.buffer, place.indices, value, place.mask, self.span(whole)))

    def _augment(self, node: Node) -> None:
        target, sign, operand = node.args
        old = typed.repeated(self.expr(target))
        self._put(target, self.operate(sign.kind[:-1], old, self.expr(operand), node), node)

    def _annotate(self, node: Node) -> None:
        name, annotation, given = self.one_name(node.args[0]), node.args[1], node.args[2:]
        if given and self._declaration(name, given[0]):
            return
        stated: Node | None = annotation
        is_let = self.path(annotation.args[0] if annotation.kind == "subscript" else annotation) == "T.let"
        if is_let:
            stated = annotation.args[1] if annotation.kind == "subscript" else None
        if not given:
            if is_let:
                raise self.error("a let needs its value", node)
            buffers.declare_local(self, name, annotation)
            return
        value = self._assigned(given[0])
        value = value if stated is None else typed.convert(value, self.dtype(stated))
        self.declare_value(name, value, node, mutable=not is_let)

    # Control

    def _for(self, node: Node) -> None:
        with self.nested():
            loops.open_for(self, node)
            self.statements(node.args[2].args)

    def _while(self, node: Node) -> None:
        with self.nested():
            self.open_while(node.args[0], node)
            self.statements(node.args[1].args)

    def open_while(self, condition: Node, first: Node) -> None:
        test, span = self.test(condition), self.span(first, condition)

        def close(body: Body) -> Body:
            self.loops -= 1
            return (While(test, body, span),)

        self.frames.open(span, close)
        self.loops += 1

    def _branch(self, node: Node) -> None:
        condition, suite, *rest = node.args
        test, then = self.test(condition), self.body(suite.args, condition)
        others = rest[0].args[0].args if rest and rest[0].kind == "otherwise" else rest
        otherwise = self.body(others, condition) if others else ()
        self.emit(If(test, then, otherwise, self.span(node, condition)))

    def _jump(self, node: Node) -> None:
        if node.args[0].kind != "pass":
            controls.leave_loop(self, "break" if node.args[0].kind == "break" else "continue", node)

    def _assert(self, node: Node) -> None:
        controls.check(self, node.args[0], node.args[1] if node.args[1:] else None, node)

    def _return(self, node: Node) -> None:
        self.give_back(node.args[0] if node.args else None, node)

    def give_back(self, given: Node | None, whole: Node) -> None:
        """TVM has no bare `return`, so `return 0` is one in a function that returns nothing."""
        value = None if given is None or is_none(given) else self.expr(given)
        if self.returns is None:
            self.returns = VOID if value is None or value == ZERO else value.dtype
        if self.returns is not VOID:
            if value is None:
                raise self.error(f"this function returns {self.returns}, so `return` needs a value", whole)
            self.emit(Jump("return", typed.convert(value, self.returns), self.span(whole)))
        elif value is None or value == ZERO:
            self.emit(Jump("return", None, self.span(whole)))
        else:
            hint = f"declare the type that it returns: `def ...(...) -> T.{value.dtype}:`"
            raise self.error("this function returns nothing", whole, hint)

    def _definition(self, node: Node) -> None:
        name = next(arg for arg in node.args if arg.kind == "NAME")
        raise self.error(
            "a definition inside a function is Python metaprogramming", name, spellings.METAPROGRAMMING
        )

    def _import(self, node: Node) -> None:
        self.module.add_imports(node)


_READERS: Final[dict[str, Callable[[StmtReader, Node], None]]] = {
    "expression": StmtReader._expression,
    "assign": StmtReader._assign,
    "augment": StmtReader._augment,
    "annotate": StmtReader._annotate,
    "assertion": StmtReader._assert,
    "return_value": StmtReader._return,
    "jump": StmtReader._jump,
    "imports": StmtReader._import,
    "imports_from": StmtReader._import,
    "function_def": StmtReader._definition,
    "class_def": StmtReader._definition,
    "for_loop": StmtReader._for,
    "while_loop": StmtReader._while,
    "branch": StmtReader._branch,
    "else_if": StmtReader._branch,
    "with_block": StmtReader._with,
}
