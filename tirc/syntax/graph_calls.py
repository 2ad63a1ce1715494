"""Reading the operations of a graph function: calls, views and allocations, in all their spellings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final

from tirc.errors import TircError, note, suggest
from tirc.ir import build
from tirc.ir.expr import Expr
from tirc.ir.graph import (
    AllocStorage,
    AllocTensor,
    Binding,
    CallGraph,
    CallOut,
    Dataflow,
    Invoke,
    MatchCast,
    Operand,
    Part,
    Reshape,
    Shape,
    ShapeOf,
    Storage,
    Tensor,
    Type,
    Value,
)
from tirc.ir.graph_types import (
    call_type,
    conforms,
    describe,
    is_named,
    leaves_of,
    product,
    size,
    size_pairs,
    type_of,
)
from tirc.syntax import spellings
from tirc.syntax.graph_values import ValueReader
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.scope import ModuleName

if TYPE_CHECKING:
    from tirc.syntax.modules import ModuleReader


class CallReader(ValueReader):
    def __init__(self, module: ModuleReader) -> None:
        super().__init__(module)
        #: The body that is being read.
        self.steps: list[Binding | Dataflow] = []

    def operation(self, node: Node, name: Node | None = None) -> Operand:
        form = self.called(node)
        if form == "R.memory.kill_tensor":  # lifetimes follow from the uses
            self.operand(Arguments(self, node, "tensor")["tensor"])
            return ()
        if form in _FORMS:
            signature, read = _FORMS[form]
            binding = read(self, Arguments(self, node, signature), name)
        else:
            binding = self._call_function(node, name)
        self.steps.append(binding)
        self.bind_sizes(binding.value.type if isinstance(binding, CallGraph) else ())
        self.require_bound(binding.value.type, node)
        return () if isinstance(binding, Invoke) else binding.value

    def _function(self, node: Node) -> Node | None:
        """The name in `cls.f` or `f`, if `node` names a function of the module."""
        is_member = node.kind == "attribute" and isinstance(self.meaning(node.args[0]), ModuleName)
        name = node.args[1] if is_member else node
        if name.text in self.module.functions or name.text in self.module.graphs:
            return name
        if is_member:
            hint = suggest(name.text, [*self.module.functions, *self.module.graphs])
            raise self.error(f"the module has no function `{name.text}`", name, hint)
        return None

    def _unknown(self, function: Node) -> TircError:
        form, written = self.path(function), self.written(function)
        if not form.startswith("R."):
            return self.error(
                f"unknown function `{written}`", function, suggest(written, self.module.functions)
            )
        if form.startswith(("R.call_", "R.vm.", "R.invoke", "R.make_closure", "R.print", "R.assert_op")):
            hint = suggest(form, _FORMS) if form.startswith("R.call_ti") else None
            message = f"{written} is not a call that tirc reads"
            return self.error(message, function, hint or "call a kernel with R.call_tir or R.call_dps_packed")
        return self.error(
            f"{written} is a Relax operator that was not legalized", function, spellings.LEGALIZE
        )

    # Calls

    def _call_function(self, node: Node, name: Node | None) -> Binding:
        if (target := self._function(node.args[0])) is None:
            raise self._unknown(node.args[0])
        call = Arguments(self, node, "*")
        args = tuple([self.operand(arg) for arg in call.rest])
        if target.text in self.module.functions:
            return Invoke(Value("_", ()), self._passed(args, call), call.span, target.text)
        callee = self.module.graph(target)
        notes = [note(f"{callee.name} is defined here", callee.span)]
        if len(args) != len(callee.params):
            count = f"{len(callee.params)} argument{'s' * (len(callee.params) != 1)}"
            raise self.error(f"{callee.name} takes {count}, not {len(args)}", node, notes=notes)
        for param, arg, written in zip(callee.params, args, call.rest, strict=True):
            if not _may_match(param.type, type_of(arg)):
                message = f"{callee.name} takes {describe(param.type)} as {param.name}"
                raise self.error(f"{message}, not {describe(type_of(arg))}", written, notes=notes)
        return CallGraph(self.new_value(name, call_type(callee, args), node), args, call.span, callee.name)

    def _passed(self, args: Sequence[Operand], call: Arguments) -> tuple[Operand, ...]:
        for place, arg in enumerate(args, 1):
            if not isinstance(type_of(arg), Tensor | Expr):
                message = (
                    f"a kernel takes tensors and scalars, but argument {place} is {describe(type_of(arg))}"
                )
                raise self.error(message, call.node, "pass its items one by one")
        return tuple(args)

    def _extern_name(self, node: Node) -> str | None:
        if self.called(node) == "R.ExternFunc":
            node = Arguments(self, node, "global_symbol")["global_symbol"]
        if node.kind != "string":
            return None
        if not self.string(node) or not self.string(node).isprintable():
            raise self.error("expected the name of a C function", node)
        return self.string(node)

    def _call_out(self, call: Arguments, name: Node | None) -> Binding:
        callee = extern = self._extern_name(call["func"])
        if callee is None:
            kernel = self._function(call["func"])
            if kernel is None or kernel.text not in self.module.functions:
                hint = "call a graph function as cls.name(...)" if kernel else "write cls.name"
                raise self.error(f"{call.title} takes a @T.prim_func of this module", call["func"], hint)
            callee = kernel.text
        given = self.operand(call["args"])
        args = [given]
        if isinstance(items := type_of(given), tuple):
            args = [self.item(given, at, call["args"]) for at in range(len(items))]
        if sizes := call.get("tir_vars"):
            args += self.sizes(sizes)
            self.require_bound(type_of(tuple(args)), sizes)
            self.module.sizes_last.add(callee)
        outputs = self._outputs(call)
        inplace = self._inplace(call, args, outputs) if call.get("inplace_indices") else ()
        if inplace and extern:
            raise self.error(f"{call.title} takes a @T.prim_func of this module", call["func"])
        value = self.new_value(name, outputs[0] if len(outputs) == 1 else tuple(outputs), call.node)
        return CallOut(value, self._passed(args, call), call.span, callee, extern is not None, inplace)

    def _outputs(self, call: Arguments) -> list[Tensor]:
        stated = call["out_ty"]
        if call.get("dtype"):  # the earliest releases gave a shape and a type
            return [self._tensor(stated, call["dtype"])]
        outputs = leaves_of(tuple([self.stated_type(node) for node in elements(stated)]))
        tensors = [output for output in outputs if isinstance(output, Tensor)]
        if len(tensors) != len(outputs):
            raise self.error("the outputs of a kernel are tensors", stated)
        return tensors

    def _inplace(
        self, call: Arguments, args: Sequence[Operand], outputs: Sequence[Tensor]
    ) -> tuple[int, ...]:
        node = call["inplace_indices"]
        indices = tuple([self.constant(item, "an index") for item in elements(node)])
        if len(indices) != len(outputs):
            raise self.error(f"expected an index, or -1, for each of the {len(outputs)} outputs", node)
        for index, output in zip(indices, outputs, strict=True):
            if not -1 <= index < len(args) or (index >= 0 and indices.count(index) > 1):
                raise self.error(f"each index must be -1, or name another of the {len(args)} arguments", node)
            if index >= 0 and not _may_match(output, type_of(args[index])):
                message = f"argument {index} is {describe(type_of(args[index]))}"
                raise self.error(f"{message}, so it cannot become the output {describe(output)}", node)
        return indices

    def _call_packed(self, call: Arguments, name: Node | None) -> Binding:
        callee, stated = self._extern_name(call["func"]), call.get("ty_args")
        if callee is None:
            raise self.error("expected the name of a C function", call["func"])
        if stated and not all(self._admits(node, ()) for node in elements(stated)):
            hint = "call it with R.call_dps_packed, which gives it the memory for its results"
            raise self.error("an extern kernel cannot return a value of its own", stated, hint)
        args = self._passed([self.operand(node) for node in call.rest], call)
        inputs = self.constant(call["num_inputs"], "num_inputs") if call.get("num_inputs") else 0
        return Invoke(Value("_", ()), args, call.span, callee, True, max(inputs, 0))

    # Views

    def _shape_of(self, call: Arguments, name: Node | None) -> Binding:
        operand = self.operand(call["expr"])
        shape = Shape(self.expect(operand, Tensor, call["expr"]).shape)
        return ShapeOf(self.new_value(name, shape, call.node), (operand,), call.span)

    def _reshape(self, call: Arguments, name: Node | None) -> Binding:
        operand, node = self.operand(call["x"]), call["shape"]
        tensor = self.expect(operand, Tensor, call["x"])
        shape = Shape(self.sizes(node)) if node.kind in ("tuple", "list") else self.operand(node)
        sizes = self.expect(shape, Shape, node).sizes
        if sizes.count(size(-1)) == 1 and is_named(*tensor.shape):
            shape = Shape(sizes := self._filled_in(sizes, tensor, node))
        value = self.new_value(name, Tensor(self.extents(sizes, node), tensor.dtype), call.node)
        return Reshape(value, (operand, shape), call.span)

    def _filled_in(self, sizes: tuple[Expr, ...], tensor: Tensor, node: Node) -> tuple[Expr, ...]:
        """`sizes` with their -1 as what the others leave of the tensor's elements."""
        total, others = product(tensor.shape), product([it for it in sizes if it != size(-1)])
        whole, known = build.int_value(total), build.int_value(others)
        if known == 0:
            raise self.error("beside a size of 0, the size -1 could be anything", node)
        rest = total if known == 1 else build.binary("//", total, others)
        rest = rest if whole is None or known is None else size(whole // known)
        return tuple(rest if it == size(-1) else it for it in sizes)

    def _match_cast(self, call: Arguments, name: Node | None) -> Binding:
        operand, node = self.operand(call["value"]), call["ty"]
        type_ = self.stated_type(node)
        if not _may_match(type_, type_of(operand)):
            raise self.error(f"the value is {describe(type_of(operand))}, not {describe(type_)}", node)
        self.bind_sizes(type_)
        return MatchCast(self.new_value(name, type_, call.node), (operand,), call.span)

    def _part(self, call: Arguments, name: Node | None) -> Binding:
        operand = self.operand(call["data"])
        whole = self.expect(operand, Tensor, call["data"])
        shape, dtype, offset = [
            None if (node := call.get(key)) is None or self.called(node) == "R.tuple" else node
            for key in ("shape", "dtype", "relative_byte_offset")
        ]
        sizes = self.extents(self.sizes(shape), shape) if shape else self.shape(Shape(whole.shape), call.node)
        value = self.new_value(
            name, Tensor(sizes, self.element_type(dtype) if dtype else whole.dtype), call.node
        )
        return Part(value, (operand, self.offset_in(offset)), call.span)

    # Allocations

    def _tensor(self, shape: Node, dtype: Node) -> Tensor:
        return Tensor(self.extents(self.sizes(shape), shape), self.element_type(dtype))

    def _scope(self, call: Arguments) -> str:
        node = call.get("scope")
        if node is not None and self.called(node) == "R.str":
            node = Arguments(self, node, "value")["value"]
        return (self.string(node) if node else "") or "global"

    def _alloc_storage(self, call: Arguments, name: Node | None) -> Binding:
        """Its size is in bytes, whatever its type."""
        node = call.get("size") or call["shape"]
        storage = Storage(product(self.extents(self.sizes(node), node)), self._scope(call))
        return AllocStorage(self.new_value(name, storage, call.node), (), call.span)

    def _alloc_tensor(self, call: Arguments, name: Node | None) -> Binding:
        tensor = self._tensor(call["shape"], call["dtype"])
        if (node := call.get("storage")) is None:
            return AllocTensor(self.new_value(name, tensor, call.node), (), call.span, self._scope(call))
        storage = self.operand(node)
        if not isinstance(type_ := type_of(storage), Storage):
            raise self.error(f"expected a storage, found {describe(type_)}", node)
        args = storage, self.offset_in(call["offset"])
        return AllocTensor(self.new_value(name, tensor, call.node), args, call.span, type_.scope)


def _may_match(declared: Type, actual: Type) -> bool:
    """Sizes that are not constants are left to `check-graphs`."""
    return conforms(declared, actual) and all(
        None in (pair := (build.int_value(a), build.int_value(b))) or pair[0] == pair[1]
        for a, b in size_pairs(declared, actual)
    )


_FORMS: Final[dict[str, tuple[str, Callable[[CallReader, Arguments, Node | None], Binding]]]] = {
    "R.call_tir": ("func args out_ty tir_vars? * dtype?", CallReader._call_out),
    "R.call_tir_inplace": ("func args inplace_indices out_ty tir_vars?", CallReader._call_out),
    "R.call_dps_packed": ("func args out_ty", CallReader._call_out),
    "R.call_packed": ("func * ty_args? num_inputs? attrs_type_key?", CallReader._call_packed),
    "R.shape_of": ("expr", CallReader._shape_of),
    "R.reshape": ("x shape", CallReader._reshape),
    "R.match_cast": ("value ty", CallReader._match_cast),
    "R.memory.view": ("data shape? dtype? relative_byte_offset?", CallReader._part),
    "R.memory.alloc_storage": ("size device scope dtype", CallReader._alloc_storage),
    "R.vm.alloc_storage": ("shape device dtype scope?", CallReader._alloc_storage),
    "R.memory.alloc_tensor": ("storage offset shape dtype device? ty_args?", CallReader._alloc_tensor),
    "R.builtin.alloc_tensor": ("shape dtype device scope? ty_args?", CallReader._alloc_tensor),
}
