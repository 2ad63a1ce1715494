"""Shrinking a program and its schedule, for as long as a command fails on them in the same way.

search              which edits to try, and in what order
graphs, kernels     the edits of a program
lines               those of a schedule, or of text that is no program
failing             running the command, and what counts as the same failure
"""

from tirc.driver.reduce.edits import Case
from tirc.driver.reduce.failing import FailingCommand
from tirc.driver.reduce.search import reduced

__all__ = ["Case", "FailingCommand", "reduced"]
