"""An explicit graph as one kernel, its *launcher*, which makes every call and writes the results.

It takes the leaves of the graph's arguments, then an array for each tensor of the result, and last, if
the result has sizes that only the run decides, an array for those. Each allocation is made at the top, at
its greatest size, so that it outlives the branch that it is in; a tensor that is a result lies in that
array instead. A branch passes its tensors on as addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tirc.analysis.arenas import BYTE
from tirc.analysis.graph.calls import pair_up
from tirc.analysis.graph.memory import Memory, Root
from tirc.analysis.graph.sizes import GraphSizes, demands
from tirc.backend.llvm.storages import Launcher
from tirc.backend.packed import extern_call
from tirc.errors import Span
from tirc.ir import (
    HANDLE,
    INT64,
    AccessPtr,
    Alloc,
    Assert,
    Buffer,
    Call,
    Callee,
    Const,
    Data,
    DType,
    Evaluate,
    Expr,
    For,
    If,
    Let,
    Load,
    Module,
    Not,
    Stmt,
    Store,
    Var,
    View,
)
from tirc.ir import graph as nodes
from tirc.ir.build import all_of, binary, cast, widen
from tirc.ir.graph import Graph, Operand, Tensor, Tree, Value, leaves, resolve
from tirc.ir.graph_types import bytes_of, describe, leaves_of, product, shaped_like, size, sizes_of, type_of
from tirc.ir.rewrite import substitute
from tirc.ir.walk import variables

_FIRST: Final = (size(0),)


def _bytes_from(buffer: Buffer, offset: Expr, mode: int = 1) -> AccessPtr:
    return AccessPtr(buffer, BYTE, offset, size(0), mode)


def _reinterpret(value: Expr, dtype: DType) -> Call:
    return Call(Callee.INTRINSIC, "reinterpret", (value,), dtype)


class Launching:
    def __init__(self, module: Module, graph: Graph) -> None:
        self._module, self._graph = module, graph
        self._sizes, self._memory = GraphSizes(graph), Memory(module, graph)
        params = self._sizes.signature.params
        self._known = known = {*params, *self._sizes.signature.sizes}
        self._types = leaves_of(type_of(graph.result))
        #: The sizes of the result that only the run decides, in the order of the array that receives them.
        self.late = [var for var in variables(*sizes_of(tuple(self._types))) if var not in known]
        #: By position in the result, the shape of each array: that of the tensor, or room for its elements.
        self.shapes: dict[int, tuple[Expr, ...]] = {}
        self._outputs: dict[int, Buffer] = {}
        for at, leaf in enumerate(self._types):
            if isinstance(leaf, Tensor):
                is_known = variables(*leaf.shape).keys() <= known
                shape = leaf.shape if is_known else (self._sizes.expr(self._sizes.most(product(leaf.shape))),)
                declared = tuple(it if isinstance(it, Const) else Var("size", INT64) for it in shape)
                self.shapes[at], self._outputs[at] = (
                    shape,
                    Buffer(f"out{at}", leaf.dtype, declared, span=graph.end),
                )
        self._align = max((it.align or 1 for kernel in module.functions for it in kernel.buffers), default=1)
        self._top: list[Stmt] = []
        self._values: dict[Var, Expr] = {}
        rest = (param if isinstance(param, Buffer) else None for param in params)
        self._buffers: dict[Value, Tree[Buffer | None]] = {
            param: shaped_like(param.type, rest) for param in graph.params
        }
        body = self._steps(graph.body)
        late = [Buffer("sizes", INT64, (size(len(self.late)),))] if self.late else []
        body += [
            Store(late[0], (size(at),), cast(self._size(var), INT64)) for at, var in enumerate(self.late)
        ]
        body += self._copies()
        signature = (*params, *self._outputs.values(), *late)
        self.func = Launcher(graph.name, signature, (*self._top, *body), graph.attrs, span=graph.span)

    def _size(self, expr: Expr) -> Expr:
        return substitute(expr, self._values) if self._values else expr

    def _get(self, operand: Operand) -> Tree[Buffer | None]:
        return resolve(operand, self._atom)

    def _leaf(self, operand: Operand) -> Buffer | Expr:
        return self._size(type_) if isinstance(type_ := type_of(operand), Expr) else self._buffer(operand)

    def _buffer(self, operand: Operand) -> Buffer:
        buffer = self._get(operand)
        assert isinstance(buffer, Buffer)
        return buffer

    def _atom(self, atom: nodes.Atom) -> Tree[Buffer | None]:
        if not isinstance(atom, nodes.Constant):
            return self._buffers[atom] if isinstance(atom, Value) else None
        cell, scalar = self._cell(atom.value.dtype), Buffer("constant", atom.value.dtype, ())
        self._top += Store(cell, _FIRST, atom.value), View(scalar, Data(cell))
        return scalar

    def _cell(self, dtype: DType) -> Buffer:
        self._top.append(Alloc(cell := Buffer("cell", dtype, (size(1),))))
        return cell

    def _view(self, name: str, tensor: Tensor, pointer: Expr, out: list[Stmt]) -> Buffer:
        out.append(View(buffer := Buffer(name, tensor.dtype, tuple(map(self._size, tensor.shape))), pointer))
        return buffer

    def _flat(self, buffer: Buffer, count: Expr, out: list[Stmt]) -> Buffer:
        out.append(View(flat := Buffer(buffer.name, buffer.dtype, (count,)), Data(buffer)))
        return flat

    def _allocate(self, value: Value, count: Expr) -> Buffer:
        room = Buffer(
            value.name, BYTE, (self._sizes.expr(self._sizes.most(count)),), align=self._align, span=value.span
        )
        self._top.append(Alloc(room))
        return room

    def _let(self, var: Var, value: Expr, out: list[Stmt]) -> None:
        value = cast(value, var.dtype)
        self._values[var] = own = Var(var.name, var.dtype, exact=value.exact)
        out.append(Let(own, value))

    def _require(self, condition: Expr, message: str, span: Span | None, out: list[Stmt]) -> None:
        if not self._sizes.decide(condition):
            out.append(Assert(self._size(condition), message, span=span))

    def _steps(self, body: nodes.Steps) -> list[Stmt]:
        out: list[Stmt] = []
        steps = list(nodes.in_order(body))
        for at, binding in enumerate(steps):
            if isinstance(binding, nodes.MatchCast):
                for var, (value,) in self._sizes.bound[binding].items():
                    self._let(var, self._size(value), out)
            for condition, message in demands(binding, self._graph):
                self._require(condition, message, binding.span, out)
            for root in self._memory.born.get(binding, ()):
                if root in self._memory.homes and not self._surely_fits(root):
                    out += self._room_check(root, steps[at + 1 :])
            self._buffers[binding.value] = self._binding(binding, out)
        return out

    def _surely_fits(self, root: Root) -> bool:
        own, room = root.tensor.shape, self.shapes[self._memory.homes[root]]
        conditions = (binary("<=", product(own), product(room)), *(binary(">=", it, 0) for it in room))
        return own == room or all(map(self._sizes.decide, conditions))

    def _room_check(self, root: Root, later: Sequence[nodes.Binding]) -> list[Stmt]:
        """A result's array has the shape that casts and reshapes give it, and is written before they check.

        If `root` is too large for it, one of them is bound to fail, and so it fails now.
        """
        home, failures = self._memory.homes[root], list[Stmt]()
        known = self._known | self._values.keys()
        for step in later:
            if isinstance(step, nodes.MatchCast | nodes.Reshape):
                for condition, message in demands(step, self._graph):
                    is_own = any(root in ref.roots for ref in self._memory.refs(step.value))
                    if is_own and variables(condition).keys() <= known:
                        self._require(condition, message, step.span, failures)
        fits = binary("<=", self._size(product(root.tensor.shape)), product(self._outputs[home].shape))
        message = f"{describe(root.tensor)} has too many elements to become {describe(self._types[home])}"
        return [If(Not(fits), tuple(failures), ()), Assert(fits, message, span=root.value.span)]

    def _binding(self, binding: nodes.Binding, out: list[Stmt]) -> Tree[Buffer | None]:
        value, args = binding.value, binding.args
        match binding, value.type:
            case nodes.Invoke() as call, _:
                out.append(Evaluate(self._call(call, out), call.span))
                return ()
            case nodes.Branch() as branch, _:
                return self._branch(branch, out)
            case nodes.ShapeOf(), _:
                return None
            case nodes.AllocStorage(), nodes.Storage(count):
                return self._allocate(value, count)
            case nodes.AllocTensor(args=()), Tensor() as tensor:
                home = self._memory.homes.get(self._memory.born[binding][0])
                room = self._allocate(value, bytes_of(tensor)) if home is None else self._outputs[home]
                return self._view(value.name, tensor, Data(room), out)
            case nodes.AllocTensor(args=(_, Expr() as at)) | nodes.Part(
                args=(_, Expr() as at)
            ), Tensor() as tensor:
                return self._view(value.name, tensor, _bytes_from(self._buffer(args[0]), self._size(at)), out)
            case nodes.Reshape(), Tensor() as tensor:
                return self._view(value.name, tensor, Data(self._buffer(args[0])), out)
        return self._get(args[0])

    def _call(self, call: nodes.Invoke, out: list[Stmt]) -> Call:
        if call.extern:
            return extern_call(call, call.args, self._leaf)
        kernel, args = self._module.entry(call.callee), list[Expr]()
        for param, arg in pair_up(kernel, call, call.args).items():
            if isinstance(leaf := self._leaf(arg), Buffer):
                args.append(Data(leaf, isinstance(param, Buffer)))
                continue
            if not param.dtype.is_float and leaf.dtype is not param.dtype:
                low, high = param.dtype.limits
                wide = widen(sizes_of(type_of(arg))[0])
                fits = all_of([binary(">=", wide, size(low)), binary("<=", wide, size(min(high, 2**63 - 1)))])
                message = f"{kernel.name} takes a {param.dtype} as {param.name}, and this is out of range"
                self._require(fits, message, call.span, out)
            args.append(cast(leaf, param.dtype))
        return Call(Callee.FUNCTION, kernel.name, tuple(args), kernel.returns, call.span)

    def _branch(self, branch: nodes.Branch, out: list[Stmt]) -> Tree[Buffer | None]:
        test = self._leaf(branch.args[0])
        test = Load(self._flat(test, size(1), out), _FIRST) if isinstance(test, Buffer) else test
        sizes = {var: (self._cell(var.dtype), values) for var, values in self._sizes.bound[branch].items()}
        refs = leaves(self._memory.of(branch.value))
        cells = [self._cell(INT64) if ref else None for ref in refs]
        bodies = []
        for side, arm in enumerate(branch.arms):
            body = self._steps(arm.body)
            body += [
                Store(cell, _FIRST, cast(self._size(it[side]), cell.dtype)) for cell, it in sizes.values()
            ]
            for ref, cell, buffer in zip(refs, cells, leaves(self._get(arm.result)), strict=True):
                if ref and cell and buffer:
                    mode = (
                        3 if any(root in self._memory.writes for root in ref.roots if not root.origin) else 1
                    )
                    body.append(Store(cell, _FIRST, _reinterpret(_bytes_from(buffer, size(0), mode), INT64)))
            bodies.append(tuple(body))
        out.append(
            If(test if test.dtype.is_bool else binary("!=", test, 0), bodies[0], bodies[1], branch.span)
        )
        for var, (cell, _) in sizes.items():
            self._let(var, Load(cell, _FIRST), out)

        def joined(leaf: nodes.Leaf, cell: Buffer | None) -> Buffer | None:
            if cell is None or not isinstance(leaf, Tensor):
                return None
            return self._view(branch.value.name, leaf, _reinterpret(Load(cell, _FIRST), HANDLE), out)

        return shaped_like(branch.value.type, map(joined, leaves_of(branch.value.type), cells))

    def _copies(self) -> Sequence[Stmt]:
        """For each result that was not computed in its array: an argument, a view, or one returned twice."""
        out: list[Stmt] = []
        computed = set(self._memory.homes.values())
        for at, buffer in enumerate(leaves(self._get(self._graph.result))):
            if buffer is not None and at in self._outputs and at not in computed:
                count, index = product(buffer.shape), Var("i", INT64)
                source, target = self._flat(buffer, count, out), self._flat(self._outputs[at], count, out)
                out.append(For(index, size(0), count, (Store(target, (index,), Load(source, (index,))),)))
        return out
