"""Near misses: a familiar operator with one odd index, which an optimizer must not take for the real thing."""

import re
from dataclasses import replace

_STORE = re.compile(r"^ +(\w+)\[[^=\n]*\] = (.*)", re.M)
_LOAD = re.compile(r"(\w+)\[([\w +*/%-]+(?:,[\w +*/%-]+)*)\]")
_FORMS = (
    "0",
    "({index}) // 2",
    "{extent} - 1 - ({index})",
    "T.min({index} + 1, {extent} - 1)",
    "({index} + {other}) % {extent}",
    "({other}) % {extent}",
)


def twisted(case, rng):
    """The load stays in bounds, and is not of the buffer that its statement writes, so sums stay sums."""
    stores = list(_STORE.finditer(case.text))
    loads = [
        (it, load) for it in stores for load in _LOAD.finditer(case.text, *it.span(2)) if load[1] != it[1]
    ]
    if not loads:
        return case
    store, load = rng.choice(loads)
    indices = load[2].split(",")
    others = [index for it, own in loads if it is store for index in own[2].split(",")]
    axis = rng.randrange(len(indices))
    extent = f"{load[1]}.shape[{axis}]"
    indices[axis] = rng.choice(_FORMS).format(index=indices[axis], extent=extent, other=rng.choice(others))
    return replace(case, text=case.text[: load.start(2)] + ",".join(indices) + case.text[load.end(2) :])
