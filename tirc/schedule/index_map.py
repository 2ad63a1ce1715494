"""A function from indices to indices, as a schedule's `lambda i, j: (i // 4, j, i % 4)` denotes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tirc.errors import TircError
from tirc.ir import INT32, Expr, Var


@dataclass(frozen=True)
class IndexMap:
    """`function` takes a tuple of indices and builds the results in their types. Nothing is simplified.

    It has the parameters `names`. If it is written with a `*rest`, that stands at position `rest_at`
    among them, and takes whatever indices the others leave.
    """

    names: tuple[str, ...]
    function: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]
    rest_at: int | None = None
    #: How many indices it has been given. With a `*rest`, only that lets it be written out again.
    counts: list[int] = field(default_factory=list, compare=False)

    @staticmethod
    def of(rank: int, function: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]) -> IndexMap:
        """With the parameters `i0`, `i1` and so on."""
        return IndexMap(tuple(f"i{number}" for number in range(rank)), function)

    def __call__(self, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        self._check(len(indices))
        return self.function(tuple(indices))

    def parameters(self, count: int) -> tuple[Var, ...]:
        """Fresh int32 variables for `count` indices, named as the lambda names them."""
        self._check(count)
        names = list(self.names)
        if (at := self.rest_at) is not None:
            names[at : at + 1] = [f"{names[at]}_{number}" for number in range(count - len(names) + 1)]
        return tuple(Var(name, INT32) for name in names)

    def _check(self, count: int) -> None:
        fixed = len(self.names) - (self.rest_at is not None)
        if count < fixed or (count > fixed and self.rest_at is None):
            wanted = f"{fixed}{'' if self.rest_at is None else ' or more'}"
            noun = "index" if wanted == "1" else "indices"
            raise TircError(
                f"the index map takes {wanted} {noun}, but is given {count}",
                hint="give the lambda one parameter for each dimension",
            )
        self.counts.append(count)
