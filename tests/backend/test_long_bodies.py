"""A function with many stages is emitted in parts, over one block of temporaries."""

from itertools import pairwise

import pytest

import tirc
from tests.library.support import build, call
from tests.support import arguments, assert_equal_arrays, interpret, kernel, run_native
from tirc.backend.llvm.long_bodies import Part, in_parts, side_by_side

STAGES = 70


def chain(middle=""):
    lines = [f't{n} = T.alloc_buffer((40,), "int32")' for n in range(STAGES)]
    lines += ["k = X[3] % 5", "for i in range(40):\n    t0[i] = X[i]"]
    for n in range(1, STAGES):
        kind = "T.parallel" if n % 9 == 0 else "range"
        lines.append(f"for i in {kind}(40):\n    t{n}[i] = t{n - 1}[39 - i] * 3 + t{n // 2}[i] + k")
        lines += [middle] * (n == 30)
    lines.append(f"for i in range(40):\n    Y[i] = t{STAGES - 1}[i]")
    return kernel("X: 40, Y: 40", "\n".join(lines))


def test_the_body_is_cut_and_the_temporaries_lie_apart():
    body = tirc.lower(chain(), opt=0).entry().body
    assert sum(isinstance(it, Part) for it in in_parts(body, ())) == 2
    places, size = side_by_side(body, ())
    ranges = list(places.values())
    assert len(ranges) == STAGES and ranges[-1].stop <= size
    assert all(a.stop <= b.start and b.start % 64 == 0 for a, b in pairwise(ranges))


@pytest.mark.parametrize("opt", [0, 1])
@pytest.mark.parametrize(
    "middle", ["", "k2 = t30[1]\nt30[2] = k2", "Y[0] = t30[5]\nif X[0] == X[0]:\n    return"]
)
def test_parts_compute_what_the_whole_does(middle, opt):
    assert_equal_arrays(interpret(chain(middle)), run_native(chain(middle), opt=opt))


def test_a_failure_in_a_part_is_reported():
    with pytest.raises(tirc.TircError, match="halfway"):
        run_native(chain('assert X[0] != X[0], "halfway"'), opt=0)


def test_parts_take_their_temporaries_from_the_arena_of_a_library(tmp_path):
    text = chain(
        'for j in range(2):\n    big = T.alloc_buffer((4000,), "int32")\n    big[3999] = j\n    t30[j] = big[3999]'
    )
    (tmp_path / "it.tir").write_text(text)
    build(tmp_path / "it.tir", "-O0", "-o", tmp_path / "it.o", "--header", tmp_path / "it.h")
    _, after = call(tmp_path, dict(zip("XY", arguments(text), strict=True)))
    assert_equal_arrays(interpret(text), after.values())
