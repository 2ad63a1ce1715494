"""Testing that two programs give the same results. docs/verifying.md says what is allowed, and why.

trials, values, indices     the inputs: sizes, values of several kinds, and which integers are indices
running, instrument, work   running a program on them, with poison and with a limit on `while`
shake, tolerance            how far the float licence lets each element of a result move
comparing, blame            the verdict, and the statements that wrote an element
each                        the same after every pass
"""

from tirc.driver.verify.comparing import Difference, Reference, Verdict, compare
from tirc.driver.verify.running import Compiled, Written
from tirc.driver.verify.trials import Settings

__all__ = ["Compiled", "Difference", "Reference", "Settings", "Verdict", "Written", "compare"]
