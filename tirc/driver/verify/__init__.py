"""Testing that two programs give the same results. docs/verifying.md says what is allowed, and why.

trials, values              the inputs: sizes, and values of several kinds
running, instrument, work   running a program on them, with poison and with a limit on `while`
interleave                  a quicker order for the loops of a long run
shake, tolerance            how far the float licence lets each element of a result move
comparing, judging, blame   the verdict, and the statements that wrote an element
each                        the same after every pass
"""

from tirc.driver.verify.comparing import Reference, compare, verified
from tirc.driver.verify.each import EachStep, ResultsDiffer
from tirc.driver.verify.running import Compiled, Written
from tirc.driver.verify.trials import Settings
from tirc.driver.verify.verdicts import Difference, Verdict

__all__ = [
    "Compiled",
    "Difference",
    "EachStep",
    "Reference",
    "ResultsDiffer",
    "Settings",
    "Verdict",
    "Written",
    "compare",
    "verified",
]
