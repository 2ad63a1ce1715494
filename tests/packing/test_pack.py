import itertools
import random

import pytest

from tirc.errors import Source, TircError
from tirc.packing import Block, lower_bound, pack
from tirc.packing.search import Search
from tirc.packing.table import pack_table, read_table


def meet(a, b):
    return max(a.start, b.start) < min(a.stop, b.stop)


def assert_valid(blocks, offsets, height):
    assert all(
        at % block.align == 0 and 0 <= at <= height - block.size
        for block, at in zip(blocks, offsets, strict=True)
    )
    for (a, x), (b, y) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        assert not meet(a, b) or max(x, y) >= min(x + a.size, y + b.size)


def optimum(blocks):
    """Some order of stacking gives the lowest packing."""

    def stacked(order):
        ends = []
        for block in order:
            at = max((end for other, end in ends if meet(block, other)), default=0)
            ends.append((block, at + -at % block.align + block.size))
        return max(end for _, end in ends)

    return min(map(stacked, itertools.permutations(blocks)))


def random_blocks(rng, count, aligns):
    starts = [rng.randrange(6) for _ in range(count)]
    return [
        Block(start, start + rng.randint(1, 4), rng.randint(1, 9), rng.choice(aligns)) for start in starts
    ]


@pytest.mark.parametrize("aligns", [[1], [4], [1, 2, 8], [1, 3, 4]])
def test_the_search_finds_the_optimum_and_proves_it(aligns):
    for seed in range(25):
        blocks = random_blocks(random.Random(seed), 6, aligns)
        best, search, packing = optimum(blocks), Search(blocks), pack(blocks)
        assert search.fit(best - 1, 10**7) is False
        assert search.fit(best, 10**7)
        assert_valid(blocks, search.offsets, best)
        assert_valid(blocks, packing.offsets, packing.height)
        assert packing.floor <= best <= packing.height
        assert pack(blocks, best).height == best


def jigsaw(rng, box, pieces):
    """Blocks that fill a box of time and height exactly."""
    start, stop, size = box
    if pieces == 1 or stop - start < 2 or size < 2:
        return [Block(start, stop, size)]
    if rng.random() < 0.5:
        cut = rng.randrange(start + 1, stop)
        halves = (start, cut, size), (cut, stop, size)
    else:
        cut = rng.randrange(1, size)
        halves = (start, stop, cut), (start, stop, size - cut)
    return [block for half in halves for block in jigsaw(rng, half, pieces // 2)]


@pytest.mark.parametrize("seed", range(6))
def test_a_jigsaw_is_put_back_with_no_gap(seed):
    rng = random.Random(seed)
    blocks = jigsaw(rng, (0, 1000, 4096), 64)
    rng.shuffle(blocks)
    packing = pack(blocks, 4096)
    assert packing.height == lower_bound(blocks) == 4096
    assert_valid(blocks, packing.offsets, 4096)
    assert pack(blocks, 4096) == packing


def test_blocks_with_no_size_or_no_life_take_no_room():
    assert pack([]).height == 0
    assert pack([Block(0, 4, 8), Block(2, 2, 4), Block(1, 3, 0)]).height == 8


CLEAN = "id,lower,upper,size\na,0,4,8\nb,2,6,4\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("id", "ID").replace("size", " Size "),
        "Lifetimes\n\n" + CLEAN.replace("\nb", "\n,,,\nb"),
        'id,lower,upper,size,offset,\n"a",0,4,8,99,\nb, 2, 6, 4',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(text):
    assert (
        read_table(Source("t.csv", text)).with_offsets([0, 8])
        == "id,lower,upper,size,offset\na,0,4,8,0\nb,2,6,4,8\n"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,0,4,8\n", "t.csv:1:1: error: no row names the columns"),
        (CLEAN + 'c,0,4,"1,024"\n', "t.csv:4:1: error: the size is '1,024'"),
        (CLEAN + "c,0,4,1,024\n", "5 cells"),
        (CLEAN + "c,0,4\n", "the size is missing"),
        (CLEAN + "Total,2,10,12\n", "the total of those above"),
        (CLEAN + "c,4,0,1\n", "before it starts"),
        (CLEAN + "a,0,4,1\n", "two rows have the id 'a'"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(text, words):
    with pytest.raises(TircError) as error:
        read_table(Source("t.csv", text))
    assert words in str(error.value)


def test_a_table_gets_offsets_that_keep_its_alignments():
    text = "id,lower,upper,size,alignment\na,0,4,5,\nb,2,6,4,8\nc,4,8,3,2\n"
    rows = [line.split(",") for line in pack_table(Source("t.csv", text), None).splitlines()[1:]]
    assert_valid(
        [row.block for row in read_table(Source("t.csv", text)).rows], [int(row[-1]) for row in rows], 9
    )


@pytest.mark.parametrize(
    ("rows", "capacity", "words"),
    [
        (
            "a,0,4,8,1\nb,2,6,4,1\n",
            11,
            "t.csv:2:1: error: it is proved that no packing fits 11: 2 rows that take 12",
        ),
        ("a,0,4,5,4\nb,2,6,5,4\n", 12, "it is proved that none exists"),
    ],
)
def test_a_failure_to_fit_says_that_it_is_proved(rows, capacity, words):
    with pytest.raises(TircError) as error:
        pack_table(Source("t.csv", f"id,lower,upper,size,alignment\n{rows}"), capacity)
    assert words in str(error.value)
