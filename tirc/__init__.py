"""tirc: a compiler for TensorIR text."""
