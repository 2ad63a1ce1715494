"""The question engine: a linear normal form with ranges, and exact integer sets through isl."""

from tirc.arith.facts import Facts, lane
from tirc.arith.linear import ONE, ZERO, Formula, Junction, Linear, Test
from tirc.arith.unparse import to_condition, to_expr
