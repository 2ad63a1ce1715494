"""Intrinsics as data, and what the step `tensorize` does with them.

`library` reads them. `tile` puts a description and a part of a program into one normal form,
`pairing` compares their expressions, and `matching` their loops and indices. `demands` checks what an
implementation asks of its operands, and `calling` writes it in their place.
"""
