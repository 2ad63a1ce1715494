"""tirc: a compiler for TensorIR text.

    kernel = tirc.compile(Path("matmul.tir"))
    kernel(a, b, c)

Each name loads when it is first used, so importing the package costs nothing.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Context", "Module", "Pass", "TircError", "build", "compile", "lower", "opt", "parse", "verify"]

if TYPE_CHECKING:
    from tirc.driver.api import build, compile, lower, opt, parse, verify
    from tirc.errors import TircError
    from tirc.ir import Module
    from tirc.passes.base import Context, Pass
else:
    _HOMES = {
        "Context": "tirc.passes.base",
        "Pass": "tirc.passes.base",
        "Module": "tirc.ir",
        "TircError": "tirc.errors",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'tirc' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES.get(name, "tirc.driver.api")), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
