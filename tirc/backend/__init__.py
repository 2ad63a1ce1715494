"""Running programs: the interpreter, native code through LLVM, and what both use to meet their caller."""
