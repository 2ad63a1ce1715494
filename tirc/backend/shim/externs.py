"""The kernels that the user passed, and the calls that have been bound to them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import TypeVar

from tirc.backend.shim.checking import Checker
from tirc.backend.shim.isolation import Counters, run_isolated
from tirc.backend.shim.libraries import Libs, NativeLibrary, load, math_function
from tirc.backend.shim.site import Site
from tirc.errors import TircError, suggest
from tirc.ir import Call, Expr, Var

_T = TypeVar("_T")


def require_scalars(call: Call) -> None:
    if any(operand.dtype.lanes > 1 for operand in (call, *call.args)):
        hint = "pass a pointer to its lanes"
        raise TircError(f"{call.name} cannot take or return a vector", call.span, hint=hint)


class Externs:
    """A name resolves to the first of `libs` that defines it, or else to one of C's math functions.

    `trace` receives a line for each call. With `check`, a kernel that writes outside what its
    access pointers promised is an error.
    """

    def __init__(
        self, libs: Libs | None = None, *, trace: Callable[[str], object] | None = None, check: bool = False
    ) -> None:
        self._libraries = load(libs or ())
        self._trace = trace
        self._checker = Checker() if check else None
        self._counters = Counters()

    def bind(self, call: Call, lets: Mapping[Var, Expr] | None = None) -> Site:
        """`lets` holds the values of pointer variables, which tell what buffers they point to."""
        require_scalars(call)
        counter: ctypes.c_int32 | None = None
        for library in self._libraries:
            if (kernel := library.find(call.name)) is not None:
                counter = self._counters.add(call) if isinstance(kernel, int) else None
                break
        else:
            kernel = math_function(call)
        if kernel is None:
            names = [name for library in self._libraries for name in library.names]
            hint = "pass a shared library, a .c file or a .py file that defines it, with --lib or libs="
            raise TircError(
                f"no library defines {call.name}", call.span, hint=suggest(call.name, names) or hint
            )
        return Site(call, lets or {}, kernel, counter, self._trace, self._checker)

    def isolated(self, action: Callable[[], _T]) -> _T:
        """`action()`, with a crash of a native kernel turned into an error at its call.

        If a native library is loaded, the action runs in a forked process, so only its result or
        its error comes back. Bind every call first.
        """
        if any(isinstance(library, NativeLibrary) for library in self._libraries):
            return run_isolated(action, self._counters)
        return action()
