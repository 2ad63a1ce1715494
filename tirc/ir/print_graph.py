"""A graph function as canonical lines, in the forms that TVM 0.27 prints and also reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tirc.errors import Span
from tirc.ir.dtype import INT64
from tirc.ir.expr import Const, Expr, Str, Var
from tirc.ir.floats import in_range
from tirc.ir.graph import (
    Alias,
    AllocStorage,
    AllocTensor,
    Arm,
    Binding,
    Branch,
    CallGraph,
    CallOut,
    Constant,
    Dataflow,
    Graph,
    Invoke,
    Item,
    MatchCast,
    Operand,
    Part,
    Reshape,
    Shape,
    ShapeOf,
    Steps,
    Storage,
    Tensor,
    Type,
    Value,
    bindings,
    callees,
)
from tirc.ir.graph_types import is_named, named_sizes, parameter_types, sizes_of, type_of
from tirc.ir.print_expr import ExprPrinter, quote
from tirc.ir.print_names import Names, identifier
from tirc.ir.print_stmt import Line
from tirc.ir.walk import variables


class SizePrinter(ExprPrinter):
    """In a graph a bare integer is an int64."""

    def _write(self, expr: Expr, outer: int) -> None:
        if isinstance(expr, Const) and expr.dtype is INT64:
            self._out.append(str(expr.value))
        else:
            super()._write(expr, outer)


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _number(const: Const) -> str:
    if not const.dtype.is_float:
        return repr(bool(const.value) if const.dtype.is_bool else const.value)
    value = in_range(float(const.value), const.dtype)
    return repr(value) if math.isfinite(value) else f'float("{value}")'


class GraphPrinter:
    """A size of the signature is a TypeVar, and any other is declared at the top of the body."""

    def __init__(self, graph: Graph, module: str) -> None:
        self._graph, self._module = graph, module
        self.lines: list[Line] = []
        self._depth = 1
        values = [*graph.params, *[it.value for it in bindings(graph.body)]]
        self.names = names = Names((module,), lambda: {value.name for value in values})
        self._sizes = SizePrinter(names)
        for param in graph.params:  # first, because callers know the parameters by name
            name = names.declare(param)
            if isinstance(param.type, Var):
                names.spell(param.type, name)
        names.reserve(("T", "R", "I"))
        self._signature = variables(*sizes_of(parameter_types(graph)))
        self.type_vars = [var for var in self._signature if var not in names]
        #: Bounds go by name, so sizes of one name, which are never in scope together, keep it.
        spelled: dict[str, str] = {}
        for var in named_sizes(graph):
            if var not in names:
                spelled[var.name] = spelled.get(var.name) or names.fresh(var.name)
                names.spell(var, spelled[var.name])
        self._locals = dict.fromkeys(names[var] for var in named_sizes(graph) if var not in self._signature)
        self._owner = names.fresh("cls")

    def function(self, type_vars: set[str]) -> None:
        graph = self._graph
        options = ", ".join(["pure=False"] * (not graph.pure) + ["private=True"] * graph.private)
        params = ", ".join([f"{self.names[it]}: {self._type(it.type, quoted=True)}" for it in graph.params])
        returns = self._type(type_of(graph.result), quoted=True)
        self._line(f"@R.function({options})" if options else "@R.function")
        self._line(f"def {identifier(graph.name)}({params}) -> {returns}:", graph.span)
        self._depth += 1
        for name in self._locals:
            self._line(f"{name} = T.int64()")
        if graph.attrs:
            self._line(f"R.func_attr({ExprPrinter(self.names).attrs(graph.attrs)})")
        if callees(graph):
            self._line(f"{self._owner} = {self._module}")
        self._steps(graph.body)
        self._line(f"return {self._operand(graph.result)}", graph.end)

    def _line(self, text: str, span: Span | None = None) -> None:
        self.lines.append(Line(self._depth, text, span))

    def _steps(self, body: Steps) -> None:
        for step in body:
            if isinstance(step, Dataflow):
                self._line("with R.dataflow():", step.span)
                self._depth += 1
                self._steps(step.body)
                self._line(f"R.output({self._operands(step.outputs)})")
                self._depth -= 1
            elif isinstance(step, Invoke):
                self._line(self._operation(step), step.span)
            else:
                self._binding(step, self.names.declare(step.value))

    def _binding(self, binding: Binding, name: str) -> None:
        if isinstance(binding, Branch):
            headers = f"if {self._operand(binding.args[0])}:", "else:"
            for header, span, arm in zip(headers, (binding.span, None), binding.arms, strict=True):
                self._line(header, span)
                self._arm(arm, name)
            return
        is_stated = isinstance(binding, CallOut) and not binding.inplace
        annotation = "" if is_stated else f": {self._type(binding.value.type)}"
        self._line(f"{name}{annotation} = {self._operation(binding)}", binding.span)

    def _arm(self, arm: Arm, name: str) -> None:
        """Its last line binds `name`."""
        last = arm.body[-1] if arm.body else None
        self._depth += 1
        with self.names.nested():
            if isinstance(last, Binding) and last.value is arm.result and not isinstance(last, Alias):
                self._steps(arm.body[:-1])
                self._binding(last, name)
            else:
                self._steps(arm.body)
                self._binding(Alias(Value(name, type_of(arm.result)), (arm.result,), arm.span), name)
        self._depth -= 1

    def _operation(self, binding: Binding) -> str:
        args, type_ = self._operands(binding.args), binding.value.type
        match binding, type_:
            case CallOut(), _:
                return self._call_out(binding)
            case Invoke(extern=True), _:
                inputs = f", num_inputs={binding.inputs}" if binding.inputs else ""
                operands = ", ".join(filter(None, (quote(binding.callee), args)))
                return f"R.call_packed({operands}, ty_args=(R.Tuple,){inputs})"
            case Invoke() | CallGraph(), _:
                assert isinstance(binding, Invoke | CallGraph)
                return f"{self._owner}.{identifier(binding.callee)}({args})"
            case ShapeOf(), _:
                return f"R.shape_of({args})"
            case Reshape(), _:
                return f"R.reshape({args})"
            case MatchCast(), _:
                return f"R.match_cast({args}, {self._type(type_)})"
            case Part(args=(tensor, Expr() as offset)), Tensor():
                at = f"R.prim_value({self._sizes.expr(offset)})"
                return f"R.memory.view({self._operand(tensor)}, {self._layout(type_)}, {at})"
            case AllocStorage(), Storage(size, scope):
                shape = self._operand(Shape((size,)))
                return f'R.memory.alloc_storage({shape}, 0, R.str({quote(scope)}), R.dtype("uint8"))'
            case AllocTensor(args=(), scope=scope), Tensor():
                return f"R.builtin.alloc_tensor({self._layout(type_)}, 0, R.str({quote(scope)}))"
            case AllocTensor(args=(storage, Expr() as offset)), Tensor():
                place = f"{self._operand(storage)}, {self._sizes.expr(offset)}"
                return f"R.memory.alloc_tensor({place}, {self._layout(type_)}, 0)"
            case Alias(args=(tuple(items),)), _ if len(items) > 1:
                return self._operands(items)
        return args

    def _call_out(self, call: CallOut) -> str:
        outputs = call.value.type
        stated = (
            f"[{', '.join(map(self._type, outputs))}]" if isinstance(outputs, tuple) else self._type(outputs)
        )
        rest = f"{self._operand(call.args)}, out_ty={stated}"
        if call.extern:
            return f"R.call_dps_packed({quote(call.callee)}, {rest})"
        kernel = f"{self._owner}.{identifier(call.callee)}"
        if call.inplace:
            return f"R.call_tir_inplace({kernel}, {rest}, inplace_indices={list(call.inplace)})"
        return f"R.call_tir({kernel}, {rest})"

    def _layout(self, tensor: Tensor) -> str:
        return f'{self._operand(Shape(tensor.shape))}, R.dtype("{tensor.dtype}")'

    def _operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join([self._operand(operand) for operand in operands])

    def _operand(self, operand: Operand) -> str:
        match operand:
            case Value():
                return self.names[operand]
            case Item(whole, index):
                return f"{self._operand(whole)}[{index}]"
            case Constant(value):
                return f'R.const({_number(value)}, "{value.dtype}")'
            case Shape(sizes):
                return f"R.shape([{self._sizes.exprs(sizes)}])"
            case Str(text):
                return f"R.str({quote(text)})"
            case Const():
                return f"R.prim_value({self._sizes.expr(operand)})"
            case Expr():
                return self._sizes.expr(operand)
        return _tuple([self._operand(item) for item in operand]) if operand else "R.tuple()"

    def _type(self, type_: Type, *, quoted: bool = False) -> str:
        """In a signature, sizes are `quoted` where Python could not evaluate them."""
        if isinstance(type_, tuple):
            items = ", ".join([self._type(item, quoted=quoted) for item in type_])
            return f"R.Tuple({items})" if type_ else "R.Tuple"
        if isinstance(type_, Storage | Str):
            return "R.Any"
        if isinstance(type_, Expr):
            return f"T.{type_.dtype}"
        sizes = sizes_of(type_)
        is_said = variables(*sizes).keys() <= self._signature.keys() if quoted else is_named(*sizes)
        texts = [quote(self._sizes.expr(it)) if quoted and it.args else self._sizes.expr(it) for it in sizes]
        if isinstance(type_, Shape):
            return f"R.Shape([{', '.join(texts)}])" if is_said else f"R.Shape(ndim={len(sizes)})"
        dtype = f'dtype="{type_.dtype}"'
        return f"R.Tensor({_tuple(texts)}, {dtype})" if is_said else f"R.Tensor({dtype}, ndim={len(sizes)})"
