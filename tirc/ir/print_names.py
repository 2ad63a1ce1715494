"""The names in printed text: valid, and never the same as another that is in scope.

A variable or buffer keeps its own name if it can. Otherwise it takes the first of `name_1`,
`name_2`, ... that is free, and that nothing else in the function is called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from keyword import iskeyword
from typing import Protocol


class Named(Protocol):
    """A variable, a buffer or a graph's value."""

    @property
    def name(self) -> str: ...


def identifier(name: str) -> str:
    """`name`, changed as little as it takes to be a name in Python."""
    if not name.isidentifier():
        name = "".join([char if f"_{char}".isidentifier() else "_" for char in name])
        name = name if name.isidentifier() else f"v{name}"
    return f"{name}_" if iskeyword(name) else name


class Names:
    """`wanted` lists the function's own names. It is called only once two of them clash."""

    def __init__(self, reserved: Iterable[str], wanted: Callable[[], set[str]]) -> None:
        self._given: dict[Named, str] = {}
        #: Each name in scope, with the last number that was added to it.
        self._taken = dict.fromkeys(reserved, 0)
        self._undo: list[tuple[str, int | None]] = []
        self._list_wanted = wanted
        self._wanted: set[str] | None = None

    def __getitem__(self, item: Named) -> str:
        """Something that was never declared goes by its own name."""
        return self._given.get(item) or item.name

    def __contains__(self, item: Named) -> bool:
        return item in self._given

    @property
    def have_clashed(self) -> bool:
        return self._wanted is not None

    def has_given(self, wish: str) -> bool:
        """Whether anything has had this name, in any scope."""
        return identifier(wish) in self._given.values()

    def reserve(self, names: Iterable[str]) -> None:
        for name in names:
            self._taken.setdefault(name, 0)

    def spell(self, item: Named, text: str) -> None:
        self._given[item] = text

    def declare(self, item: Named) -> str:
        self._given[item] = name = self.fresh(item.name)
        return name

    def fresh(self, wish: str) -> str:
        name = base = identifier(wish)
        if base in self._taken:
            if self._wanted is None:
                self._wanted = self._list_wanted()
            number = self._taken[base] + 1
            while (name := f"{base}_{number}") in self._taken or name in self._wanted:
                number += 1
            self._take(base, number)
        self._take(name, 0)
        return name

    def _take(self, name: str, number: int) -> None:
        self._undo.append((name, self._taken.get(name)))
        self._taken[name] = number

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Names declared inside are free again afterwards."""
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            name, number = self._undo.pop()
            if number is None:
                del self._taken[name]
            else:
                self._taken[name] = number
