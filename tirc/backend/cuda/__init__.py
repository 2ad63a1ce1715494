"""CUDA: from the lowered GPU form to PTX, and running that on a device.

program, listing               a module's kernels as PTX, with a comment on how to launch them
code, indices, accesses        a kernel's body as LLVM IR, on top of `tirc.backend.llvm`
warps, copies, alignment       shuffles and tensor cores, asynchronous copies, what addresses are known to be
nvptx                          LLVM's NVPTX target
driver, arrays                 the device, and its memory
host, kernels, graphs          running host code, and what Python calls
"""
