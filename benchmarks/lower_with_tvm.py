"""What `tirc lower` does, with Apache TVM 0.27, as the peer of `compiler.py race`.

    pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1
    python benchmarks/lower_with_tvm.py benchmarks/programs/matmul.tir

TVM runs the file as Python, so give it only files that you trust.
"""

import sys
from importlib import import_module
from pathlib import Path

PASSES = {
    "tvm.s_tir.transform": (
        "LowerInitBlock",
        "PlanAndUpdateBufferAllocationLocation",
        "ConvertBlocksToOpaque",
        "CompactBufferAllocation",
        "LowerMatchBuffer",
        "LowerOpaqueBlock",
    ),
    "tvm.tirx.transform": ("FlattenBuffer", "VectorizeLoop", "StorageRewrite", "StmtSimplify"),
}


def main() -> None:
    sys.modules["torch"] = None  # otherwise TVM imports it, and that time is not TVM's own
    tvm = import_module("tvm")
    module = tvm.script.from_source(Path(sys.argv[1]).read_text())
    if not isinstance(module, tvm.IRModule):
        module = tvm.IRModule({"main": module})
    for package, names in PASSES.items():
        for name in names:
            module = getattr(import_module(package), name)()(module)
    print(module.script())


if __name__ == "__main__":
    main()
