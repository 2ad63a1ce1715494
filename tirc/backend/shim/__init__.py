"""Calls to the user's kernels, for the interpreter and for native code alike.

A back end binds each extern call to a `Site` before anything runs, which is when a missing kernel
is reported. The interpreter then uses `site.invoke`. Native code uses `site.address`:

- If `site.direct`, that is the kernel itself, to be called by the C ABI. Unless `site.counter` is
  0, the int32 at that address is raised atomically before the call and lowered after it, so that a
  crash can be told by name.
- Otherwise it is `int32_t (uint64_t *frame)`, where the frame has `site.slots` slots. The first
  receives the result, and the arguments follow. A number takes one slot, and lies at its start. A
  pointer takes four, the first fields of `Pointer`. A status other than 0 means that the run must
  stop and raise `site.failure`. This function takes the GIL.

A Python kernel gets numbers, strings, and for each pointer a flat NumPy view that is valid as long
as a C pointer would be. That of an access pointer is its range, clipped to the storage, and is
read-only for "r". That of `T.address_of` or `.data` runs to the end of the storage. A pointer that
names no buffer, such as a raw handle, arrives as its address.
"""

from tirc.backend.shim.externs import Externs
from tirc.backend.shim.libraries import Library, Libs
from tirc.backend.shim.pointers import Pointer
from tirc.backend.shim.site import Site

__all__ = ["Externs", "Library", "Libs", "Pointer", "Site"]
