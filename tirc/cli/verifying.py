"""What `--verify-each` and `tirc verify` share on the command line. It loads NumPy only when it is used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

from tirc.cli.streams import stderr
from tirc.driver.manager import Step
from tirc.driver.options import Options
from tirc.errors import Diagnostic, TircError

if TYPE_CHECKING:
    from tirc.backend.numbers import Array
    from tirc.driver.verify import EachStep, Settings

SAVED_INPUTS: Final = "tirc-difference.npz"


class Verifying:
    """An observer of a compilation."""

    def __init__(self, options: Options, libs: Sequence[str]) -> None:
        self._options, self._libs = options, libs
        self.choose({}, {}, 0)

    def choose(
        self,
        given: Mapping[str, Array | float],
        sizes: Mapping[str, int],
        seed: int,
        trials: int | None = None,
        save: str = SAVED_INPUTS,
    ) -> None:
        """For a command that takes arguments, before it compiles."""
        self._given, self._sizes, self._seed, self._trials, self._save = given, sizes, seed, trials, save

    @cached_property
    def settings(self) -> Settings:
        from tirc.backend.shim import Externs
        from tirc.driver.verify import Settings

        chosen = Settings(None, self._seed, self._trials, self._given, self._sizes, Externs(self._libs))
        return chosen.under(self._options)

    @cached_property
    def _each(self) -> EachStep:
        from tirc.driver.verify import EachStep

        return EachStep(self.settings, stderr.report)

    def __call__(self, step: Step) -> None:
        from tirc.driver.verify import ResultsDiffer

        try:
            self._each(step)
        except ResultsDiffer as error:
            error.diagnostic = saved(error.diagnostic, error.inputs, error.func, self._save)
            raise


def saved(difference: Diagnostic, inputs: Mapping[str, Array], func: str, path: str) -> Diagnostic:
    """Saves the inputs that show a difference, and adds where they are."""
    from tirc.driver.arrays import save_arrays

    try:
        save_arrays(path, inputs)
    except TircError as error:
        return difference._replace(hint=f"the inputs are not saved: {error.diagnostic.message}")
    options = "--inputs" if func == "main" else f"--func {func} --inputs"
    return difference._replace(hint=f"the inputs are saved in {path}, for {options}")
