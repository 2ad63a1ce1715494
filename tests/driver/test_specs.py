from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import pytest

from tirc.driver.options import OptionError
from tirc.driver.specs import parse_spec, spec_of, up_to
from tirc.errors import Source
from tirc.passes.base import Pass


@dataclass(frozen=True)
class Plain(Pass):
    name = "plain"


@dataclass(frozen=True)
class Stage(Pass):
    name = "stage"
    block: str
    scope: tuple[str, ...] = ()
    tile_sizes: tuple[int, ...] | None = None
    limit: int | None = None
    force: bool = False
    mode: Literal["read", "write"] = "read"


def parse(spec):
    return parse_spec(
        Source("-p", spec), {"plain": Plain, "stage": Stage}, {"both": lambda: [Plain(), Stage("B")]}
    )


@pytest.mark.parametrize(
    ("spec", "passes"),
    [
        ("plain", [Plain()]),
        (" plain{} , both", [Plain(), Plain(), Stage("B")]),
        ("stage{block=1,limit=-2,force},plain", [Stage("1", limit=-2, force=True), Plain()]),
        ("stage{block=C,scope=global.l2,scope=l1}", [Stage("C", ("global.l2", "l1"))]),
        ("stage{block=C,tile-sizes=8,tile_sizes=4,force=False}", [Stage("C", tile_sizes=(8, 4))]),
        (
            """stage{block="a, {b}",scope='"',scope="",mode=write}""",
            [Stage("a, {b}", ('"', ""), mode="write")],
        ),
    ],
)
def test_specs_parse_and_print_back(spec, passes):
    assert parse(spec) == passes
    assert parse(",".join(map(spec_of, passes))) == passes


@pytest.mark.parametrize(
    ("spec", "at", "said"),
    [
        ("", "", "expected the name of a pass"),
        ("plain,", "", "expected the name of a pass"),
        ("plain both", "both", "a comma between passes"),
        ("plian", "plian", "did you mean plain?"),
        ("plain{x=1}", "x", "it takes none"),
        ("both{x=1}", "both", "takes no options"),
        ("stage", "stage", "stage{block=TEXT}"),
        ("stage{blok=C}", "blok", "did you mean block?"),
        ("stage{block}", "block", "needs a value"),
        ("stage{block=}", "}", "expected a value"),
        ('stage{block="C}', '"', "expected a value"),
        ("stage{block=C", "", "closing brace"),
        ("stage{block=C,block=D}", "block", "twice"),
        ("stage{block=C,limit=many}", "many", "limit=INTEGER"),
        ("stage{block=C,force=maybe}", "maybe", "true|false"),
        ("stage{block=C,mode=both}", "both", "read|write"),
    ],
)
def test_a_wrong_spec_is_located(spec, at, said):
    with pytest.raises(OptionError) as caught:
        parse(spec)
    assert caught.value.diagnostic.span.text == at
    assert said in str(caught.value)


def test_stopping_after_a_pass_that_runs_twice():
    passes = parse("both,both")
    assert up_to(passes, "plain") == passes[:1]
    assert up_to(passes, "plain:2") == passes[:3]
    with pytest.raises(OptionError, match="choose from plain:1, plain:2"):
        up_to(passes, "plain:3")
    with pytest.raises(OptionError, match="did you mean stage"):
        up_to(passes, "stag")
