"""Running a graph function as it is written: one binding after another, each call in the interpreter.

Every output is new, uninitialised memory, and a tensor that is placed in a storage has those very bytes.
So a plan is run, not trusted.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

import numpy as np

from tirc.analysis.arenas import BYTE
from tirc.analysis.graph.calls import effects_of, fresh_outputs, pair_up
from tirc.analysis.graph.sizes import demands
from tirc.backend.arguments import bind_arguments
from tirc.backend.interpreter.arithmetic import from_python
from tirc.backend.interpreter.calls import Whole, bind_call, call_extern
from tirc.backend.interpreter.memory import Address, Exposed, Storage, allocate, seated
from tirc.backend.interpreter.statements import Program
from tirc.backend.interpreter.undefined import Layout
from tirc.backend.models import Model, scalar_of
from tirc.backend.numbers import Array, fitting, numpy_dtype
from tirc.backend.packed import extern_call
from tirc.backend.shim import Externs, Site
from tirc.backend.sizes import Sizes, evaluate, row_major
from tirc.errors import Diagnostic, Span, TircError, note
from tirc.ir import HANDLE, VOID, AccessPtr, Buffer, Call, Callee, DType, Expr, Module, PrimFunc, Str, Var
from tirc.ir import graph as nodes
from tirc.ir.graph import Graph, Operand, Tree, Value, leaves, resolve
from tirc.ir.graph_types import leaves_of, outputs_of, parameter_types, shaped_like, sizes_of, type_of
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables


@dataclass(frozen=True)
class _Data:
    """A leaf of a running program: its sizes or its one scalar, and where a tensor or a storage lies."""

    numbers: tuple[int | float, ...]
    address: Address | None = None

    @property
    def shape(self) -> list[int]:
        return [int(number) for number in self.numbers]

    @property
    def pointer(self) -> Address:
        assert self.address is not None
        return self.address


class GraphInterpreter(Model):
    """A missing extern kernel is an error here, and any fault of the program is an error from the call."""

    translation: ClassVar[type[Program]] = Program

    def __init__(
        self,
        module: Module,
        graph: Graph,
        externs: Externs | None = None,
        constants: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(graph, constants)
        self.module = module
        self.kernels: dict[str, Program] = {}
        self.sites: dict[nodes.Binding, Site] = {}
        externs = externs or Externs()
        with deep, np.errstate(all="ignore"):
            for binding in (it for each in module.graphs for it in nodes.bindings(each.body)):
                if isinstance(binding, nodes.CallOut | nodes.Invoke):
                    if binding.extern:
                        self.sites[binding] = externs.bind(extern_call(binding, _arguments(binding)))
                    elif binding.callee not in self.kernels:
                        kernel = module.entry(binding.callee)
                        self.kernels[kernel.name] = self.translation(
                            module, kernel, externs, from_python=False
                        )

    def run(self, args: Sequence[object]) -> list[object]:
        with deep, np.errstate(all="ignore"):
            run = _Run(self, args)
            frame = _Frame(run, self.graph, run.sizes, run.arguments)
            results = zip(leaves_of(type_of(self.graph.result)), leaves(frame.finish()), strict=True)
            return [self._leaf(f"out{at}", *result) for at, result in enumerate(results)]

    def _leaf(self, name: str, type_: nodes.Leaf, data: _Data) -> object:
        if isinstance(type_, nodes.Tensor):
            return _read(data, type_.dtype, f"the result {name}", self.graph.end)
        return data.numbers if isinstance(type_, nodes.Shape) else data.numbers[0]


def _arguments(call: nodes.CallOut | nodes.Invoke) -> tuple[Operand, ...]:
    return (*call.args, *fresh_outputs(call)) if isinstance(call, nodes.CallOut) else call.args


def _read(data: _Data, dtype: DType, what: str, span: Span | None) -> Array:
    """A copy of a tensor, all of which must hold values."""
    storage, start = data.pointer.storage, data.pointer.offset
    assert storage is not None
    stop = start + prod(data.shape) * dtype.bytes
    unmarked = np.flatnonzero(storage.marks[start:stop] == 0)
    if storage.temporary is not None and unmarked.size:
        for byte, undefined in storage.undefined.items():
            if start <= byte < stop and not storage.marks[byte]:
                raise undefined.reaching(what, span)
        if not storage.filled:
            own = Buffer(storage.name, dtype, ())
            element = Layout(own, 0, row_major(data.shape)).name(int(unmarked[0]) // dtype.bytes)
            notes = [note(f"nothing writes {element}", storage.temporary.span)]
            raise TircError(f"an uninitialised value reaches {what}", span, notes=notes)
    return storage.data[start:stop].view(numpy_dtype(dtype)).reshape(data.shape).copy()


class _Run:
    """One call from Python."""

    def __init__(self, model: GraphInterpreter, args: Sequence[object]) -> None:
        self.model, self._args = model, args
        self.exposed = Exposed()
        self.sizes = bind_arguments(model.module, model.signature, args)
        self._unwritten: dict[Storage | None, Buffer] = {}
        flat: list[_Data] = []
        types = leaves_of(parameter_types(model.graph))
        for type_, param, arg in zip(types, model.signature.params, args, strict=True):
            if isinstance(param, Var):
                flat.append(_Data((self.sizes[param],)))
                continue
            assert isinstance(arg, np.ndarray)
            self._unwritten[storage := Storage.of_array(arg)] = param
            flat.append(_Data(arg.shape[: len(sizes_of(type_))], Address(storage, 0)))
        rest = iter(flat)
        self.arguments = [shaped_like(param.type, rest) for param in model.graph.params]

    def allow_write(self, data: _Data) -> None:
        """Refuses to write an argument that is read-only, or that overlaps another."""
        if (param := self._unwritten.pop(data.pointer.storage, None)) is not None:
            bind_arguments(self.model.module, self.model.signature, self._args, {param})


class _Frame:
    """One run of one graph function."""

    def __init__(self, run: _Run, graph: Graph, sizes: dict[Var, int | float], args: Sequence[Tree[_Data]]):
        self._run, self._graph, self._sizes = run, graph, sizes
        self._values = dict(zip(graph.params, args, strict=True))

    def finish(self) -> Tree[_Data]:
        return self._arm(nodes.Arm(self._graph.body, self._graph.result))

    def _arm(self, arm: nodes.Arm) -> Tree[_Data]:
        for binding in nodes.in_order(arm.body):
            if isinstance(binding, nodes.MatchCast):
                _bind(self._sizes, binding.value.type, self._get(binding.args[0]))
            for condition, message in demands(binding, self._graph):
                if not evaluate(condition, self._sizes):
                    raise TircError(message, binding.span, notes=self._explain(condition))
            self._values[binding.value] = result = self._evaluate(binding)
            _bind(self._sizes, binding.value.type, result)
        return self._get(arm.result)

    def _explain(self, condition: Expr) -> list[Diagnostic]:
        values = ", ".join(f"{var.name} = {self._sizes[var]}" for var in variables(condition))
        return [note(f"this happens with {values}")] if values else []

    def _get(self, operand: Operand) -> Tree[_Data]:
        return resolve(operand, self._atom)

    def _one(self, operand: Operand) -> _Data:
        return leaves(self._get(operand))[0]

    def _atom(self, atom: nodes.Atom) -> Tree[_Data]:
        if isinstance(atom, Value):
            return self._values[atom]
        if isinstance(atom, nodes.Constant):
            dtype = atom.value.dtype
            array = np.array(from_python(atom.value.value, dtype), numpy_dtype(dtype))
            return _Data((), Address(Storage.of_array(array), 0))
        if isinstance(atom, Str):
            return _Data((), Address(Storage.of_string(atom.value), 0))
        return _Data(self._numbers(atom))

    def _numbers(self, type_: nodes.Type) -> tuple[int | float, ...]:
        return tuple(scalar_of(expr, self._sizes) for expr in sizes_of(type_))

    def _new(self, value: Value, place: Address | None = None) -> _Data:
        data = _Data(self._numbers(value.type))
        dtype = value.type.dtype if isinstance(value.type, nodes.Tensor) else BYTE
        layout = Buffer(value.name, dtype, (), span=value.span), data.shape, row_major(data.shape), 0
        return _Data(data.numbers, allocate(*layout) if place is None else seated(place, *layout))

    def _evaluate(self, binding: nodes.Binding) -> Tree[_Data]:
        args = binding.args
        match binding:
            case nodes.CallOut() | nodes.Invoke():
                return self._call(binding)
            case nodes.CallGraph():
                return self._call_graph(binding)
            case nodes.Branch(arms=arms):
                return self._arm(arms[not self._holds(args[0], binding.span)])
            case nodes.ShapeOf():
                return _Data(self._one(args[0]).numbers)
            case nodes.Reshape():
                return _Data(self._one(args[1]).numbers, self._one(args[0]).address)
            case nodes.Part():
                return _Data(self._numbers(binding.value.type), self._place(args))
            case nodes.AllocStorage() | nodes.AllocTensor():
                return self._new(binding.value, self._place(args) if args else None)
        return self._get(args[0])

    def _place(self, args: Sequence[Operand]) -> Address:
        return self._one(args[0]).pointer.moved(self._one(args[1]).shape[0])

    def _holds(self, condition: Operand, span: Span | None) -> bool:
        type_, data = type_of(condition), self._one(condition)
        return bool(
            _read(data, type_.dtype, "a branch", span).any()
            if isinstance(type_, nodes.Tensor)
            else data.numbers[0]
        )

    def _call_graph(self, call: nodes.CallGraph) -> Tree[_Data]:
        callee = self._run.model.module.by_name[call.callee]
        assert isinstance(callee, Graph)
        args = [self._get(arg) for arg in call.args]
        sizes = Sizes({})
        for param, arg in zip(callee.params, args, strict=True):
            _bind(sizes.values, param.type, arg)
        for param, arg in zip(callee.params, args, strict=True):
            actual = [number for leaf in leaves(arg) for number in leaf.numbers]
            declared = [scalar_of(expr, sizes.values) for expr in sizes_of(param.type)]
            if declared != actual and not isinstance(param.type, Expr):
                raise TircError(
                    f"{callee.name} takes the sizes {declared} as {param.name}, not {actual}", call.span
                )
        sizes.finish(PrimFunc(callee.name, (), (), callee.attrs))
        return _Frame(self._run, callee, sizes.values, args).finish()

    def _call(self, call: nodes.CallOut | nodes.Invoke) -> Tree[_Data]:
        args = _arguments(call)
        fresh = [arg for arg in args[len(call.args) :] if isinstance(arg, Value)]
        self._values.update((value, self._new(value)) for value in fresh)
        if call.extern:
            self._call_extern(self._run.model.sites[call], args)
        else:
            self._call_kernel(call, args)
        if isinstance(call, nodes.Invoke):
            return ()
        rest, indices = iter(fresh), call.inplace or [-1] * len(outputs_of(call))
        outputs = tuple(self._get(next(rest) if index < 0 else call.args[index]) for index in indices)
        return outputs if isinstance(call.value.type, tuple) else outputs[0]

    def _call_extern(self, site: Site, args: Sequence[Operand]) -> None:
        operands: list[Address | float] = []
        for expr, data in zip(site.call.args, map(self._one, args), strict=True):
            if isinstance(expr, AccessPtr):
                if expr.mode > 1:
                    self._run.allow_write(data)
                operands.append(data.pointer.moved(0, prod(data.shape) * expr.element.bytes, expr.mode > 1))
            else:
                operands.append(data.address or data.numbers[0])
        call_extern(site, self._run.exposed, *operands)

    def _call_kernel(self, call: nodes.CallOut | nodes.Invoke, args: Sequence[Operand]) -> None:
        model = self._run.model
        kernel, program = model.module.entry(call.callee), model.kernels[call.callee]
        operands: list[object] = []
        for param, arg in pair_up(kernel, call, args).items():
            data = self._one(arg)
            if param in effects_of(model.module, kernel).written:
                self._run.allow_write(data)
            if isinstance(param, Buffer):
                operands.append(Whole(data.pointer, data.shape, row_major(data.shape), 0))
            elif param.dtype is HANDLE:
                operands.append(data.pointer)
            elif (number := fitting(data.numbers[0], param.dtype)) is None:
                raise TircError(
                    f"{kernel.name} takes a {param.dtype} as {param.name}, and this is out of range",
                    call.span,
                )
            else:
                operands.append(from_python(number, param.dtype))
        operands = bind_call(Call(Callee.FUNCTION, kernel.name, (), VOID, call.span), kernel, *operands)
        try:
            program.run(self._run.exposed, *operands)
        except TircError as error:
            notes = (
                *error.diagnostic.notes,
                *program.source.iteration(error),
                note("in this call", call.span),
            )
            error.diagnostic = error.diagnostic._replace(notes=notes)
            raise


def _bind(sizes: dict[Var, int | float], type_: nodes.Type, data: Tree[_Data]) -> None:
    """Gives a value to each size that stands alone in `type_`, and has none yet."""
    numbers = [number for leaf in leaves(data) for number in leaf.numbers]
    for expr, number in zip(sizes_of(type_), numbers, strict=False):
        if isinstance(expr, Var):
            sizes.setdefault(expr, number)
