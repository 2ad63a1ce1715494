"""Skipping what two long texts begin and end with does not change their diff."""

import random

import pytest

from tirc.report import diff


@pytest.mark.parametrize("piece", [1, 3, 16])
def test_skipping_changes_nothing(piece, monkeypatch):
    draw = random.Random(piece)
    for _ in range(400):
        lines = draw.choices(["a\n", "a\n", "\n", "a b\n", "c"], k=draw.randrange(60))
        old = "".join(lines)
        for _ in range(draw.randint(1, 2)):
            at = draw.randint(0, len(lines))
            lines[at : at + draw.randrange(3)] = draw.choices(["a\n", "\n", "d\n", "c"], k=draw.randrange(3))
        shown = []
        for size in (piece, 1 << 20):
            monkeypatch.setattr(diff, "_PIECE", size)
            shown.append(diff.show_diff(old, "".join(lines), "old", "new", guides=True).plain)
        assert shown[0] == shown[1]
