"""Sets of small numbers as the bits of an integer, which is how the searches keep them."""

from collections.abc import Iterator


def members(bits: int) -> Iterator[int]:
    """In rising order."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
