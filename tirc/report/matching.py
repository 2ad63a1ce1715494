"""What two sequences of lines or words have in common, in time close to linear.

difflib's search is quadratic or worse, and takes the longest run first, which on repetitive code marks
more than changed. So only its opcodes and hunks are used. A short stretch gets a longest common
subsequence. A long one is cut at the items that occur once on each side, as patience diff does, or else
in the middle.
"""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import compress, count
from operator import ne

_MOST_PAIRS = 40_000  # of items, in a short stretch


class Matcher(SequenceMatcher[str]):
    """Gives difflib's opcodes and hunks."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, (), ())  # it would index them for its own search
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for block in _matches(self._old, self._new, 0, 0):
            if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == block[:2]:
                blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + block.size)
            elif block.size:
                blocks.append(block)
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def _matches(old: Sequence[str], new: Sequence[str], i: int, j: int) -> Iterator[Match]:
    """The equal runs, in order, of stretches that start at `i` and `j`. Some may be empty."""
    head = common_prefix(old, new)
    tail = common_prefix(old[head:][::-1], new[head:][::-1])
    yield Match(i, j, head)
    old, new, i, j = old[head : len(old) - tail], new[head : len(new) - tail], i + head, j + head
    if len(old) * len(new) <= _MOST_PAIRS:
        yield from (Match(i + a, j + b, 1) for a, b in _common_subsequence(old, new))
    else:
        cuts = _anchors(old, new) or [Match(len(old) // 2, len(new) // 2, 0)]
        a = b = 0
        for cut in (*cuts, Match(len(old), len(new), 0)):
            yield from _matches(old[a : cut.a], new[b : cut.b], i + a, j + b)
            yield Match(i + cut.a, j + cut.b, cut.size)
            a, b = cut.a + cut.size, cut.b + cut.size
    yield Match(i + len(old), j + len(new), tail)


def _common_subsequence(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places of a longest one, from the usual table with a row in the bits of an integer.

    Bit k of `rows[n]` is set if `new[-k - 1]` adds nothing to what `old[-n:]` shares with the rest of `new`.
    """
    places: dict[str, int] = {}
    for k, item in enumerate(reversed(new)):
        places[item] = places.get(item, 0) | 1 << k
    rows = [(1 << len(new)) - 1]
    for item in reversed(old):
        matched = rows[-1] & places.get(item, 0)
        rows.append((rows[-1] + matched | rows[-1] - matched) & rows[0])
    i = j = 0
    while i < len(old) and j < len(new):
        if old[i] == new[j]:
            yield i, j
            i, j = i + 1, j + 1
        elif rows[len(old) - i] >> (len(new) - j - 1) & 1:
            j += 1
        else:
            i += 1


def common_prefix(old: Sequence[str], new: Sequence[str]) -> int:
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[Match]:
    """The most items that occur once on each side, and in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {item: j for j, item in enumerate(new) if old_counts[item] == new_counts[item] == 1}
    ends: list[Match] = []  # the earliest end of a chain of each length
    before: dict[Match, Match | None] = {}
    for anchor in (Match(i, places[item], 1) for i, item in enumerate(old) if item in places):
        length = bisect(ends, anchor.b, key=lambda end: end.b)
        before[anchor] = ends[length - 1] if length else None
        ends[length : length + 1] = [anchor]
    chain = ends[-1:]
    while chain and (previous := before[chain[-1]]):
        chain.append(previous)
    return chain[::-1]
