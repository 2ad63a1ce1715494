"""Checked schedule steps. Each keeps the program's meaning, or refuses.

`state` is a schedule in progress, `tree` finds and replaces statements, and `steps` lists the steps.
The other modules here are what several families share. Each package is one family, apart from
`script`, which reads and writes `.sched` files.
"""
