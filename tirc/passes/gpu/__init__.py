"""The passes that take a program to the lowered GPU form, which `tirc.passes.gpu.form` states."""
