"""A graph function on a GPU. Its tensors and its constants stay on the device from call to call.

It returns NumPy arrays, or `DeviceArray`s if some argument was on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tirc.analysis.graph.sizes import signature
from tirc.backend.arguments import bind_arguments
from tirc.backend.cuda.arrays import DeviceArray, Outline, outline_of
from tirc.backend.cuda.driver import Gpu
from tirc.backend.cuda.kernels import CudaKernel, Timer
from tirc.backend.cuda.program import Program
from tirc.backend.llvm.launcher import Launching
from tirc.backend.models import Model, constant_leaves, scalar_of
from tirc.backend.numbers import numpy_dtype
from tirc.backend.sizes import evaluate
from tirc.backend.stages import stages_of
from tirc.ir import Expr, For, LoopKind, Module, PrimFunc, Stmt, Var
from tirc.ir.graph import Graph, Tensor, leaves
from tirc.ir.graph_types import leaves_of, sizes_of, type_of
from tirc.ir.rewrite import deep
from tirc.passes.base import Context
from tirc.passes.flatten import Flatten
from tirc.passes.gpu.lower_gpu import Functions

#: Generates the code of a module's host function.
Generate = Callable[[Module, PrimFunc], Program]


@deep
def with_launcher(module: Module, launching: Launching) -> tuple[Module, PrimFunc]:
    """The module's kernels, and the graph as one more function in the lowered GPU form."""

    def shared_out(stmt: Stmt) -> Stmt:  # a launcher's only loops copy its results
        return replace(stmt, kind=LoopKind.PARALLEL) if isinstance(stmt, For) else stmt

    functions, plain = Functions(module, Context()), launching.func
    lowered = functions.lowered(replace(plain, body=tuple(map(shared_out, plain.body))))
    func = Flatten().run(lowered, Context())
    return replace(module, functions=(*module.functions, *functions.copies.values(), func), graphs=()), func


class _Launcher:
    def __init__(self, module: Module, graph: Graph, generate: Generate, gpu: Gpu) -> None:
        with deep:
            self._launching = Launching(module, graph)
        self.kernel = CudaKernel(generate(*with_launcher(module, self._launching)), gpu)
        self._signature, self._types = signature(graph), leaves_of(type_of(graph.result))

    def outputs(self, args: Sequence[object]) -> tuple[dict[Var, int | float], list[DeviceArray]]:
        """The sizes, and the arrays that the launcher takes after `args`."""
        values = bind_arguments(
            Module(()), self._signature, list(map(outline_of, self._signature.params, args))
        )
        with deep:
            shapes = [
                tuple(max(evaluate(it, values), 0) for it in shape)
                for shape in self._launching.shapes.values()
            ]
        dtypes = [numpy_dtype(it.dtype) for it in self._types if isinstance(it, Tensor)]
        if self._launching.late:
            shapes, dtypes = [*shapes, (len(self._launching.late),)], [*dtypes, np.dtype(np.int64)]
        return values, [DeviceArray.empty(self.kernel.gpu, *it) for it in zip(shapes, dtypes, strict=True)]

    def run(self, args: Sequence[object]) -> list[object]:
        """The leaves of the result, with its tensors on the device."""
        values, arrays = self.outputs(args)
        self.kernel(*args, *arrays)
        if self._launching.late:
            values |= zip(self._launching.late, arrays.pop().numpy().tolist(), strict=True)
        results: list[object] = []
        for leaf in self._types:
            numbers = tuple(scalar_of(it, values) for it in sizes_of(leaf))
            if isinstance(leaf, Tensor):
                room = arrays.pop(0)
                results.append(DeviceArray(room.block, tuple(map(int, numbers)), room.dtype))
            else:
                results.append(numbers[0] if isinstance(leaf, Expr) else numbers)
        return results


class CudaModel(Model):
    def __init__(
        self, module: Module, graph: Graph, constants: Mapping[str, object], generate: Generate, gpu: Gpu
    ) -> None:
        with deep:
            stages = stages_of(module, graph, constants)
        super().__init__(stages.called, constants, copy=False)
        self.gpu = gpu
        known = {it: _on_device(gpu, own) for it, own in constant_leaves(stages.called, constants).items()}
        if stages.at_load is not None:
            by_name = {param.name: own for param, own in known.items()}
            args = [leaf for param in stages.at_load.params for leaf in by_name[param.name]]
            folded = iter(_Launcher(module, stages.at_load, generate, gpu).run(args))
            known |= {value: [next(folded) for _ in leaves(value.type)] for value in stages.folded}
        self._fixed = [leaf for value in stages.fixed for leaf in known[value]]
        self._launcher = _Launcher(module, stages.each_call, generate, gpu)

    def run(self, args: Sequence[object]) -> list[object]:
        return self._run_open([args[at] for at in self.open_leaves])

    def _run_open(self, args: list[object]) -> list[object]:
        results = self._launcher.run(args + self._fixed)
        params = (self.signature.params[at] for at in self.open_leaves)
        if any(isinstance(it, Outline) for it in map(outline_of, params, args)):
            return results
        return [it.numpy() if isinstance(it, DeviceArray) else it for it in results]

    @contextmanager
    def timing(self, *args: object) -> Iterator[Timer]:
        """As that of a kernel, for the leaves of the arguments that are not constants."""
        given = [*args, *self._fixed]
        outputs = self._launcher.outputs(given)[1]
        with self._launcher.kernel.timing(*given, *outputs) as timer:
            yield timer


def _on_device(gpu: Gpu, own: Iterable[object]) -> list[object]:
    return [DeviceArray.of(gpu, it) if isinstance(it, np.ndarray) else it for it in own]
