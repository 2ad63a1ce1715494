"""Compiled programs as data: loading one into the process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tirc.backend.llvm.loader import Image, load

if TYPE_CHECKING:
    from tirc.backend.llvm.graphs import ModelImage


def loaded(image: Image | ModelImage, constants: Mapping[str, object] | None) -> Callable[..., Any]:
    if isinstance(image, Image):
        return load(image)
    from tirc.backend.llvm.graphs import NativeModel

    return NativeModel(image, constants)
