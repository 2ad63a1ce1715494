"""Reading what a graph function's statements are made of: sizes, types and operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final, TypeVar

from tirc.errors import TircError
from tirc.ir import build
from tirc.ir.dtype import FLOAT32, FLOAT64, INT64, DType
from tirc.ir.expr import Const, Expr, Str, Var
from tirc.ir.graph import Constant, Item, Operand, Shape, Tensor, Type, Value
from tirc.ir.graph_types import describe, is_named, size, sizes_of, type_of
from tirc.ir.stmt import PrimFunc
from tirc.ir.walk import variables
from tirc.syntax import spellings, typed
from tirc.syntax.buffers import MAX_RANK
from tirc.syntax.expressions import ExprReader
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.scope import GraphName, Meaning, ModuleName

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader

#: How many items a tuple may hold, with those of the tuples in it.
MAX_ITEMS: Final = 100_000
MAX_TUPLE_DEPTH: Final = 100

_TENSOR: Final = "shape? dtype? vdevice? ndim?"
_Kind = TypeVar("_Kind", bound=Tensor | Shape | Expr)


class ValueReader(ExprReader):
    def __init__(self, module: ModuleReader) -> None:
        super().__init__(module, set())
        #: The names that are declared as sizes, and the variable that each has here.
        self.size_names = set(module.sizes)
        self._sizes: dict[str, Var] = {}
        #: The variables that have a value here, as an ordered set.
        self.bound: dict[Var, None] = {}

    def outer(self, name: Node) -> Meaning | None:
        text = name.text
        if text in self.size_names and text not in self._sizes:
            self._sizes[text] = Var(text, INT64, self.span(name))
        return ModuleName(text) if text == self.module.name else self._sizes.get(text)

    def callee(self, node: Node) -> PrimFunc | None:
        return None

    def operation(self, node: Node, name: Node | None = None) -> Operand:
        """Binds what the call `node` gives."""
        raise NotImplementedError

    # Sizes

    def size(self, node: Node) -> Expr:
        """It may be quoted, and may use a size that has no value yet."""
        if node.kind == "string":
            node, names = self.quoted(node)
            self.size_names.update(name.text for name in names)
        number = self.number(node)
        if isinstance(number, int):
            return typed.constant(number, INT64, self.span(node))
        value = self.integer(node, "a size")
        if not value.exact:
            raise self.error("a size must be arithmetic on int32 and int64 sizes", node)
        return build.widen(value)

    def sizes(self, node: Node) -> tuple[Expr, ...]:
        """Those of a tuple, a list or a shape."""
        if node.kind not in ("tuple", "list"):
            return self.shape(self.operand(node), node)
        if len(node.args) > MAX_RANK:
            raise self.error(f"a tensor has at most {MAX_RANK} dimensions", node)
        return tuple([self.size(item) for item in node.args])

    def shape(self, operand: Operand, node: Node) -> tuple[Expr, ...]:
        sizes = self.expect(operand, Shape, node).sizes
        if not is_named(*sizes):
            raise self.error("these sizes have no names", node, "give them names with R.match_cast")
        return sizes

    def bind_sizes(self, type_: Type) -> None:
        """Gives a value to each size that stands alone in `type_`."""
        self.bound.update((expr, None) for expr in sizes_of(type_) if isinstance(expr, Var))

    def require_bound(self, type_: Type, node: Node) -> None:
        for var in variables(*sizes_of(type_)):
            if var not in self.bound:
                hint = "a size gets its value where it stands alone in a parameter's type or in R.match_cast"
                raise self.error(f"nothing gives `{var.name}` a value here", node, hint)

    @contextmanager
    def arm(self) -> Iterator[None]:
        """Names and sizes that are bound inside end with the `with`."""
        count = len(self.bound)
        with self.scope.nested():
            yield
        while len(self.bound) > count:
            self._sizes.pop(self.bound.popitem()[0].name, None)

    def fresh_size(self, wish: str, node: Node) -> Var:
        """A size for a parameter that does not name it. Its name is nowhere in the source."""
        while wish in self.source.text or wish in self._sizes:
            wish += "_"
        self._sizes[wish] = Var(wish, INT64, self.span(node))
        return self._sizes[wish]

    # Types

    def stated_type(self, node: Node, owner: str | None = None) -> Type:
        """A type in full. That of the parameter `owner` may leave out its sizes."""
        form = self.called(node) or self.path(node)
        if form == "R.Tuple":
            items = self._fields(node)
            return tuple([self.stated_type(it, owner and f"{owner}_{at}") for at, it in enumerate(items)])
        if form in ("R.Tensor", "R.Shape") and node.kind == "call":
            call = Arguments(self, node, _TENSOR if form == "R.Tensor" else "values? ndim?")
            sizes = self._dimensions(call, call.get("shape") or call.get("values"), owner)
            if form == "R.Shape":
                return Shape(sizes)
            if stated := call.get("dtype"):
                return Tensor(sizes, self.element_type(stated))
        elif owner and (form.startswith("T.") or form == "R.Prim"):
            return self._scalar_parameter(node, owner)
        hint = 'write one such as R.Tensor((n, 4), "float32"), R.Shape([n]) or R.Tuple(...)'
        raise self.error(f"`{self.written(node)}` does not say a rank and an element type", node, hint)

    def _fields(self, node: Node) -> Sequence[Node]:
        if node.depth > MAX_TUPLE_DEPTH:
            raise self._too_large(node)
        items = Arguments(self, node, "*").rest if node.kind == "call" else []
        return elements(items[0]) if len(items) == 1 else items

    def _dimensions(self, call: Arguments, given: Node | None, owner: str | None) -> tuple[Expr, ...]:
        rank = self.constant(call["ndim"], "ndim") if call.get("ndim") else -1
        if given is None:
            if owner is None or not 0 <= rank <= MAX_RANK:
                hint = "write each size, with a name for one that varies"
                raise self.error(f"{call.title} needs its shape here", call.node, hint)
            return tuple([self.fresh_size(f"{owner}_dim{axis}", call.node) for axis in range(rank)])
        sizes = self.sizes(given)
        if rank not in (-1, len(sizes)):
            raise self.error(f"this shape has {len(sizes)} dimensions, not {rank}", call["ndim"])
        return self.extents(sizes, given)

    def extents(self, sizes: tuple[Expr, ...], node: Node) -> tuple[Expr, ...]:
        if any((build.int_value(expr) or 0) < 0 for expr in sizes):
            raise self.error("a size cannot be negative", node)
        return sizes

    def _scalar_parameter(self, node: Node, owner: str) -> Var:
        if self.called(node) == "R.Prim":
            call = Arguments(self, node, "dtype? value?")
            if (value := call.get("value")) and isinstance(named := self.size(value), Var):
                return named
            node = call.get("dtype") or node
        return Var(owner, self.element_type(node), self.span(node))

    def element_type(self, node: Node) -> DType:
        if self.called(node) == "R.dtype":
            node = Arguments(self, node, "value")["value"]
        dtype = self.dtype(node)
        if dtype.kind in ("handle", "void") or dtype.lanes > 1:
            raise self.error(f"a graph function has no {dtype} values", node, "use a scalar type of numbers")
        return dtype

    def check_annotation(self, node: Node, type_: Type) -> None:
        """An annotation may say less than is known, but nothing else."""
        if not self._admits(node, type_):
            raise self.error(f"the value is {describe(type_)}, not `{self.written(node)}`", node)

    def _admits(self, node: Node, type_: Type) -> bool:
        form = self.called(node) or self.path(node)
        if form == "R.Tuple":
            items = self._fields(node)
            return (
                isinstance(type_, tuple) and len(items) == len(type_) and all(map(self._admits, items, type_))
            )
        if form not in ("R.Tensor", "R.Shape"):
            return form == "R.Any" or (isinstance(type_, Expr) and form.startswith(("T.", "R.Prim")))
        if not isinstance(type_, Tensor if form == "R.Tensor" else Shape):
            return False
        if node.kind != "call":
            return True
        call, sizes = (
            Arguments(self, node, _TENSOR if form == "R.Tensor" else "values? ndim?"),
            sizes_of(type_),
        )
        stated, given = call.get("dtype"), call.get("shape") or call.get("values")
        if stated and isinstance(type_, Tensor) and self.dtype(stated).name not in ("void", type_.dtype.name):
            return False
        if given is None or given.kind not in ("tuple", "list"):
            return not call.get("ndim") or self.constant(call["ndim"], "ndim") in (-1, len(sizes))
        pairs = zip(map(self.number, given.args), map(build.int_value, sizes), strict=False)
        return len(given.args) == len(sizes) and all(None in pair or pair[0] == pair[1] for pair in pairs)

    # Operands

    def operand(self, node: Node, name: Node | None = None) -> Operand:
        """A call in it is bound first, to `name` if it is all of `node`."""
        if node.kind in ("tuple", "list"):
            return self._tuple(node.args, node)
        if isinstance(meaning := self.meaning(node), GraphName):
            return meaning.operand
        if node.kind == "subscript":
            return self.item(self.operand(node.args[0]), self.constant(node.args[-1], "an index"), node)
        if node.kind == "string":
            return Str(self.string(node), self.span(node))
        if node.kind == "call" and not self.called(node).startswith("T.") and self.literal(node) is None:
            literal = self._literal_form(node)
            return self.operation(node, name) if literal is None else literal
        return self.scalar(node)

    def _literal_form(self, node: Node) -> Operand | None:
        match self.called(node):
            case "R.tuple":
                return self._tuple(Arguments(self, node, "*").rest, node)
            case "R.shape":
                shape = Shape(self.sizes(Arguments(self, node, "value")["value"]))
                self.require_bound(shape, node)
                return shape
            case "R.prim_value" | "R.str":
                return self.operand(Arguments(self, node, "value")["value"])
            case "R.TupleGetItem":
                call = Arguments(self, node, "tuple_value index")
                return self.item(
                    self.operand(call["tuple_value"]), self.constant(call["index"], "an index"), node
                )
            case "R.const":
                return self._constant(Arguments(self, node, "value dtype?"))
        return None

    def _constant(self, call: Arguments) -> Constant:
        node = call["value"]
        value = self.float_in(node) if node.kind == "string" else self.number(node)
        if value is None:
            raise self.error("R.const can hold only one number", node, spellings.CONSTANTS)
        stated = call.get("dtype")
        dtype = self.element_type(stated) if stated else typed.literal(value, call.span).dtype
        return Constant(typed.constant(value, dtype, call.span))

    def _tuple(self, nodes: Sequence[Node], whole: Node) -> Operand:
        items = tuple([self.operand(node) for node in nodes])
        level: list[Type] = [type_of(items)]
        count = 0
        for _ in range(MAX_TUPLE_DEPTH):
            level = [item for type_ in level if isinstance(type_, tuple) for item in type_]
            if not level:
                return items
            if (count := count + len(level)) > MAX_ITEMS:
                break
        raise self._too_large(whole)

    def _too_large(self, node: Node) -> TircError:
        limits = f"{MAX_ITEMS:,} items, nested {MAX_TUPLE_DEPTH} deep"
        return self.error(f"this tuple is too large: tirc reads at most {limits}", node)

    def item(self, whole: Operand, index: int, node: Node) -> Operand:
        type_ = type_of(whole)
        if not isinstance(type_, tuple):
            raise self.error(f"only a tuple has items, and this is {describe(type_)}", node)
        if not -len(type_) <= index < len(type_):
            raise self.error(f"this tuple has {len(type_)} items, so none has the index {index}", node)
        return whole[index] if isinstance(whole, tuple) else Item(whole, index % len(type_))

    def scalar(self, node: Node) -> Expr:
        """A number, a scalar parameter, or arithmetic on sizes."""
        if node.kind in ("binary", "unary", "compare") and any(map(self._is_tensor, node.args)):
            message = "an operator on tensors is a Relax operator that was not legalized"
            raise self.error(message, node, spellings.LEGALIZE)
        value = typed.repeated(self.expr(node))
        if isinstance(value, Const) and value.dtype is FLOAT32 and self.literal(node) is not None:
            value = Const(value.value, FLOAT64, value.span)
        if value.exact and value.dtype.is_int and not isinstance(value, Var):
            value = build.widen(value)
        if not (value.exact or isinstance(value, Const | Var)) or value.dtype.lanes > 1:
            raise self.error("a graph function computes only with sizes", node, "compute this in a kernel")
        self.require_bound(value, node)
        return value

    def _is_tensor(self, node: Node) -> bool:
        meaning = self.meaning(node)
        return isinstance(meaning, GraphName) and isinstance(type_of(meaning.operand), Tensor)

    def expect(self, operand: Operand, kind: type[_Kind], node: Node) -> _Kind:
        type_ = type_of(operand)
        if not isinstance(type_, kind):
            wanted = "scalar" if kind is Expr else kind.__name__.lower()
            raise self.error(f"expected a {wanted}, found {describe(type_)}", node)
        return type_

    def offset_in(self, node: Node | None) -> Expr:
        """A number of bytes."""
        if node is None:
            return size(0)
        value = self.expect(self.operand(node), Expr, node)
        if not (value.exact and value.dtype.is_int and is_named(value)):
            raise self.error("an offset must be arithmetic on sizes", node)
        return build.widen(value)

    def name(self, name: Node, operand: Operand) -> None:
        """A scalar that the text can say stands for itself, so that sizes can use it."""
        type_ = type_of(operand)
        is_size = isinstance(type_, Expr) and not isinstance(type_, Str) and is_named(type_)
        meaning = type_ if isinstance(type_, Expr) and is_size else GraphName(operand)
        self.scope.bind(name.text, meaning, self.span(name))

    def new_value(self, name: Node | None, type_: Type, node: Node) -> Value:
        return (
            Value("lv", type_, self.span(node)) if name is None else Value(name.text, type_, self.span(name))
        )
