"""examples/from_onnx.py, on a small model with all that TVM's own text would lose."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tirc

ROOT = Path(__file__).parents[2]
MODEL = """
<ir_version: 10, opset_import: ["" : 17]>
tiny (float[batch, 2] x) => (float[batch, 3] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    shift = Constant<value = float[3] {10, 20, 30}>()
    product = MatMul(x, w)
    y = Add(product, shift)
}
"""


@pytest.mark.skipif(not (find_spec("tvm") and find_spec("onnx")), reason="needs TVM and onnx")
def test_a_converted_model_runs(tmp_path):
    import onnx

    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer[0].name = model.graph.node[1].input[1] = "0.weight"
    onnx.save(model, tmp_path / "tiny.onnx")
    script = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    command = [sys.executable, "-c", script, ROOT / "examples/from_onnx.py", "tiny.onnx", "tiny"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    run = tirc.compile(tmp_path / "tiny.tir", constants=dict(np.load(tmp_path / "tiny.npz")))
    assert run(np.eye(2, dtype=np.float32)).tolist() == [[11, 22, 33], [14, 25, 36]]
