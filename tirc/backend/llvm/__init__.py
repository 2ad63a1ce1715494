"""Native code through LLVM.

`program.generate` turns a lowered module into LLVM IR with one plain C function, and `machine` turns that
into machine code for a `Target`. `jit` puts it behind a stub that Python can call, and `loader` links it.
Importing this package, to name a target, loads neither LLVM nor NumPy.
"""

from tirc.backend.llvm.target import Target

__all__ = ["Target"]
