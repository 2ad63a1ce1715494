"""Turn an ONNX model into a TensorIR module and a file of its weights, through TVM's importer.

    python from_onnx.py model.onnx model --size batch_size=1 --size sequence_length=128
    tirc bench model.tir --constants model.npz

It needs `onnx` and TVM 0.27. What it writes needs only tirc. A size that is not given stays symbolic.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

import tirc


def fix_sizes(model: onnx.ModelProto, sizes: dict[str, int]) -> None:
    """Gives values to named dimensions of the model's inputs."""
    dims = [dim for tensor in model.graph.input for dim in tensor.type.tensor_type.shape.dim]
    names = sorted({dim.dim_param for dim in dims if dim.dim_param})
    for name in sizes.keys() - set(names):
        raise SystemExit(f"the model has no size {name}; it has {', '.join(names) or 'none'}")
    for dim in dims:
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]


@relax.expr_functor.mutator
class Lifter(relax.PyExprMutator):
    """Makes a parameter of each constant that is not a scalar, since TVM would print no data for it."""

    def __init__(self) -> None:
        super().__init__()
        self.lifted: dict[relax.Var, np.ndarray] = {}

    def visit_generic_const_(self, constant: tvm.ir.GenericConst) -> relax.Expr:
        if not isinstance(constant.value, tvm.runtime.Tensor) or not constant.value.shape:
            return constant
        param = relax.Var(f"constant{len(self.lifted)}", constant.ty)
        self.lifted[param] = constant.value.numpy()
        return param


def convert(model: onnx.ModelProto) -> tuple[str, dict[str, np.ndarray]]:
    """The module's text, and its weights by the names that their parameters have in that text."""
    if any(it.name[0].isdigit() for it in model.graph.initializer):  # TVM would print such a name as it is
        others = ("nodes", "edges", "inputs", "outputs", "value_infos", "functions")
        model = onnx.compose.add_prefix(model, "w", **{f"rename_{it}": False for it in others})
    module, params = relax.frontend.detach_params(from_onnx(model, keep_params_in_input=True))
    module = relax.transform.DeadCodeElimination()(relax.transform.LegalizeOps()(module))
    lifter = Lifter()
    main = lifter.visit_expr(module["main"])
    module["main"] = relax.Function(
        [*main.params, *lifter.lifted], main.body, main.ret_ty, main.is_pure, main.attrs
    )
    weights = [*(it.numpy() for it in params.get("main", [])), *lifter.lifted.values()]
    text = module.script()
    names = [param.name for param in tirc.parse(text).main().params]
    return text, dict(zip(names[len(names) - len(weights) :], weights, strict=True))


def size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    return name, int(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="the .onnx file")
    parser.add_argument("output", help="writes OUTPUT.tir and OUTPUT.npz")
    parser.add_argument("--size", type=size, action="append", default=[], metavar="NAME=N")
    args = parser.parse_args()
    model = onnx.load(args.model)
    fix_sizes(model, dict(args.size))
    text, weights = convert(model)
    Path(f"{args.output}.tir").write_text(text)
    np.savez(f"{args.output}.npz", **weights)


if __name__ == "__main__":
    main()
