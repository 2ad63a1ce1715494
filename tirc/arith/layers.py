"""Mappings that grow by one key at a time, and leave each earlier version as it was.

Copying a dictionary is quickest while it is small. But a body of n lets has n versions of its scope, so
a large one is kept as layers whose sizes double, and a version shares all but its smallest ones.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Final, TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")

#: Up to this many entries, a dictionary is cheap to copy.
SMALL: Final = 64


def extended(old: Mapping[_K, _V], key: _K, value: _V) -> Mapping[_K, _V]:
    """`{**old, key: value}`, with the keys in that order."""
    if type(old) is dict and len(old) < SMALL:
        return {**old, key: value}
    layers = list(old.maps) if isinstance(old, ChainMap) else [dict(old)]
    top = {key: value}
    while layers and len(layers[0]) <= len(top):
        top = {**layers.pop(0), **top}
    return ChainMap(top, *layers)
