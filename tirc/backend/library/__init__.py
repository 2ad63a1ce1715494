"""A lowered module as a library for C programs, which needs neither Python nor tirc.

`interface` decides what the C function takes, `entry` emits it, and `header` declares it. `formats` turns
the LLVM module into a file of the kind that a suffix names.
"""
