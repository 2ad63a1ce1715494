"""The quicker order of a long reference run changes no bit, and is taken only where that is plain."""

import pytest

import tirc
from tests.support import assert_same_meaning, kernel
from tirc.driver.verify import running
from tirc.driver.verify.interleave import interleaved


def product(place="C[vi, vj]", term="A[vi, vk] * B[vk, vj]", terms="6", head="pass"):
    body = f"""
    {head}
    for i, j in T.grid(6, 6):
        for k in range({terms}):
            with T.sblock("sum"):
                vi = T.axis.spatial(6, i)
                vj = T.axis.spatial(6, j)
                vk = T.axis.reduce(6, k)
                {place} = {place} + {term}
    """
    return tirc.parse(kernel(", ".join(f"{it}: 6x6 float32" for it in "ABC"), body))


def test_the_terms_go_outside_the_elements():
    module = product()
    assert "for i, k, j in" in str(interleaved(module))
    assert_same_meaning(module, interleaved(module))


@pytest.mark.parametrize(
    "form",
    [
        {"term": "C[vi, vk]"},
        {"place": "C[vi, vj // 2]"},
        {"place": "C[vi, 0]"},
        {"terms": "j"},
        {"term": "V[vi * 6 + vk]", "head": "V = C.view(36)"},
    ],
    ids=str,
)
def test_iterations_that_may_meet_keep_their_order(form):
    module = product(**form)
    assert str(interleaved(module)) == str(module)


def test_a_long_run_still_tells_right_from_wrong(monkeypatch):
    monkeypatch.setattr(running, "_PLAIN", 0)
    monkeypatch.setattr(
        "tirc.driver.verify.comparing.Experiment._engine", lambda *_, **__: running.Engine.NATIVE
    )
    assert tirc.verify(product(), trials=2)
    assert not tirc.verify(product(), product(terms="5"), trials=2)
