"""Which memory each value of a graph refers to, and what each step does with it.

A *root* is a tensor with memory of its own: a parameter, a constant, an output or an allocation. Views,
casts, tuples and branches only refer to roots. Time counts the calls and the conditions as they are
written, so the arms of a branch follow each other. The graph must call no other.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from tirc.analysis.graph.calls import Parameter, effects_of, fresh_outputs, pair_up
from tirc.ir import Expr, Module
from tirc.ir.build import binary
from tirc.ir.graph import (
    AllocStorage,
    AllocTensor,
    Atom,
    Binding,
    Branch,
    CallOut,
    Constant,
    Graph,
    Invoke,
    Leaf,
    Operand,
    Part,
    ShapeOf,
    Steps,
    Tensor,
    Tree,
    Value,
    atoms,
    in_order,
    leaves,
    resolve,
)
from tirc.ir.graph_types import leaves_of, outputs_of, shaped_like, size

_START: Final = size(0)


@dataclass(frozen=True, eq=False)
class Root:
    value: Value  # what the program calls it
    tensor: Tensor
    origin: AllocTensor | CallOut | None = None  # None for a parameter or a constant
    born: int = 0

    @property
    def scope(self) -> str:
        return self.origin.scope if isinstance(self.origin, AllocTensor) else "global"


@dataclass(frozen=True)
class Ref:
    """A tensor that lies in one of `roots`, from the byte `offset` on if that is known."""

    roots: tuple[Root, ...]
    offset: Expr | None = _START
    whole: bool = True
    #: Whether at most one of the roots is ever allocated in a run.
    alone: bool = True


class Touch(NamedTuple):
    operand: Operand
    ref: Ref
    param: Parameter | None = None  # of a kernel
    writes: bool = False  # it may
    stores: bool = False  # a statement of the kernel does, or the call's form says so


class Memory:
    def __init__(self, module: Module, graph: Graph) -> None:
        self.graph = graph
        self._module = module
        self._refs: dict[Value, Tree[Ref | None]] = {}
        #: The time of each step. What takes none has that of the next.
        self.time: dict[Binding, int] = {}
        #: When the second arm of each branch starts, and when it is over.
        self.arms: dict[Branch, tuple[int, int]] = {}
        self.touches: dict[Binding, list[Touch]] = {}
        self.born: dict[Binding, list[Root]] = {}
        #: The steps that reach an extern kernel, and the roots that any of them may then use.
        self.calls_out: set[Binding] = set()
        self.escaped: dict[Root, None] = {}
        #: The times at which each root may be written.
        self.writes: dict[Root, list[int]] = {}
        #: The first binding that mentions each value, and when the body around each binding starts.
        self._first_mention: dict[Value, Binding | None] = {}
        self.mentions: Counter[Value] = Counter()
        self._starts: dict[Binding, int] = {}
        self.end = 0
        for param in graph.params:
            self._refs[param] = shaped_like(
                param.type, [self._given(param, it) for it in leaves_of(param.type)]
            )
        self._steps(graph.body)
        self._mention(graph.result, None)
        self.results = self.refs(graph.result)
        #: The roots that are allocated as a result, with its position among the result's leaves.
        self.homes: dict[Root, int] = {}
        for position, ref in enumerate(leaves(self.of(graph.result))):
            if ref and ref.whole and ref.alone and all(map(self._can_be_result, ref.roots)):
                self.homes.update(dict.fromkeys(ref.roots, position))

    def of(self, operand: Operand) -> Tree[Ref | None]:
        return resolve(operand, self._atom)

    def refs(self, operand: Operand) -> list[Ref]:
        return [ref for ref in leaves(self.of(operand)) if ref is not None]

    def fresh_root(self, call: Binding, operand: Operand) -> Root | None:
        """The allocation `operand`, if nothing has mentioned it before `call`, which is in the same body."""
        if not isinstance(operand, Value) or self._first_mention.get(operand) is not call:
            return None
        root = self.refs(operand)[0].roots[0]
        is_own = root.value is operand and isinstance(root.origin, AllocTensor) and not root.origin.args
        is_once = sum(root in touch.ref.roots for touch in self.touches[call]) == 1
        return root if is_own and is_once and self.is_local(root, call) else None

    def is_local(self, root: Root, binding: Binding) -> bool:
        """Whether `root` is allocated within the body that `binding` is in."""
        return root.origin is not None and root.born >= self._starts[binding]

    def _can_be_result(self, root: Root) -> bool:
        is_free = isinstance(root.origin, CallOut) or (root.origin is not None and not root.origin.args)
        return is_free and root.scope == "global" and root not in self.homes

    @staticmethod
    def _given(value: Value, leaf: Leaf) -> Ref | None:
        return Ref((Root(value, leaf),)) if isinstance(leaf, Tensor) else None

    def _atom(self, atom: Atom) -> Tree[Ref | None]:
        if isinstance(atom, Constant):
            tensor = Tensor((), atom.value.dtype)
            return self._given(Value("the constant", tensor, atom.value.span), tensor)
        return self._refs[atom] if isinstance(atom, Value) else None

    def _mention(self, operand: Operand, binding: Binding | None) -> None:
        for atom in atoms(operand):
            if isinstance(atom, Value):
                self._first_mention.setdefault(atom, binding)
                self.mentions[atom] += 1

    def _steps(self, body: Steps) -> None:
        start = self.end
        for binding in in_order(body):
            self.time[binding], self._starts[binding] = self.end, start
            self._mention(binding.args, binding)
            self._refs[binding.value] = self._binding(binding)

    def _binding(self, binding: Binding) -> Tree[Ref | None]:
        match binding:
            case CallOut() | Invoke():
                return self._call(binding)
            case AllocTensor(value=Value(type=Tensor() as tensor)):
                return self._new(binding, binding.value, tensor)
            case Branch():
                return self._branch(binding)
            case AllocStorage() | ShapeOf():
                return None
            case Part(args=(operand, Expr() as offset)):
                (ref,) = self.refs(operand)
                return replace(ref, offset=ref.offset and binary("+", ref.offset, offset), whole=False)
        return self.of(binding.args[0])

    def _new(self, origin: AllocTensor | CallOut, value: Value, tensor: Tensor) -> Ref:
        root = Root(value, tensor, origin, self.end)
        self.born.setdefault(origin, []).append(root)
        return Ref((root,))

    def _step(self, binding: Binding, touches: list[Touch]) -> None:
        self.touches[binding] = touches
        for touch in touches:
            for root in touch.ref.roots if touch.writes else ():
                self.writes.setdefault(root, []).append(self.end)
        self.end += 1

    def _call(self, call: CallOut | Invoke) -> Tree[Ref | None]:
        """An output that is computed in place is a new root too: the old value must have ended."""
        args, outputs = list(call.args), []
        if isinstance(call, CallOut):
            outputs = [self._new(call, call.value, tensor) for tensor in outputs_of(call)]
            own = [ref for at, ref in enumerate(outputs) if not call.inplace or call.inplace[at] < 0]
            self._refs.update(zip(fresh := fresh_outputs(call), own, strict=True))
            args += fresh
        touches = []
        if call.extern:
            self.calls_out.add(call)
            inputs = call.inputs if isinstance(call, Invoke) else len(call.args)
            for place, arg in enumerate(args):
                writes = place >= inputs
                touches += [Touch(arg, ref, None, writes, writes and inputs > 0) for ref in self.refs(arg)]
        else:
            kernel = self._module.entry(call.callee)
            stored, written, escaped, calls_out = effects_of(self._module, kernel)
            if calls_out:
                self.calls_out.add(call)
            for param, arg in pair_up(kernel, call, args).items():
                for ref in self.refs(arg):
                    touches.append(Touch(arg, ref, param, param in written, param in stored))
                    self.escaped.update(dict.fromkeys(ref.roots if param in escaped else ()))
        self._step(call, touches)
        return outputs[0] if isinstance(call.value.type, Tensor) else tuple(outputs)

    def _branch(self, branch: Branch) -> Tree[Ref | None]:
        self._step(branch, [Touch(branch.args[0], ref) for ref in self.refs(branch.args[0])])
        ends = []
        for arm in branch.arms:
            self._steps(arm.body)
            self._mention(arm.result, None)
            self.end += 1  # so that what an arm allocates last belongs to it
            ends.append(self.end)
        self.arms[branch] = ends[0], ends[1]

        def joined(ref: Ref | None, other: Ref | None) -> Ref | None:
            if ref is None or other is None or ref == other:
                return ref
            roots = tuple(dict.fromkeys((*ref.roots, *other.roots)))
            alone = ref.alone and other.alone and all(root.born > self.time[branch] for root in roots)
            return Ref(
                roots, ref.offset if ref.offset == other.offset else None, ref.whole and other.whole, alone
            )

        then, otherwise = [leaves(self.of(arm.result)) for arm in branch.arms]
        return shaped_like(branch.value.type, map(joined, then, otherwise))
