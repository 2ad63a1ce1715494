"""The interpreter, which defines what a program means. It shares no lowering with the compiler.

Each function is translated once into Python, statement for statement. An integer is an `int`, a
float is a NumPy scalar of its type, a vector is a list, a pointer is an `Address`, and whatever is
computed from uninitialised memory is an `Undefined`.

    statements, declarations, expressions, buffers, operators, source    the translation
    undefined, arithmetic, memory, calls, threads                        what the translated code calls
    gpu                                                                  the lowered GPU form, with its races
"""

from tirc.backend.interpreter.entry import Interpreter

__all__ = ["Interpreter"]
