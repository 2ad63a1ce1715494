"""The commands' reports and refusals, beyond what their golden tests show."""

import json
from xml.etree import ElementTree

import pytest

from tests.memory.support import program
from tirc.cli.golden import capture
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.passes.planning.plan import require_fit
from tirc.passes.share_storage import ShareStorage
from tirc.syntax import parse

CHAIN = program("a = new\nb = new\nc = new\na <- X\nb <- a\nc <- b\nY <- c")


def plan_memory(text, *options):
    status, stdout, stderr = capture(["plan-memory", "-", *options], text)
    assert status == 0, stderr
    return stdout


@pytest.mark.parametrize("options", [(), ("--align", "256"), ("--threads", "3")])
def test_planned_text_is_planned_again_with_no_change(options):
    text = plan_memory(CHAIN, *options)
    assert plan_memory(text, *options) == text
    assert plan_memory(text, "--report", "json", *options) == plan_memory(CHAIN, "--report", "json", *options)


def test_a_buffer_is_reported_under_the_name_in_the_text():
    text = program("a = new\na <- X\nY <- a\na = new\na <- Y\nX <- a")
    assert [it["name"] for it in json.loads(plan_memory(text, "--report", "json"))["buffers"]] == ["a", "a_1"]


@pytest.mark.parametrize("report", ["json", "table", "map", "svg"])
def test_a_program_without_temporaries_has_an_empty_plan(report):
    output = plan_memory(program("Y <- X"), "--report", report)
    assert (
        json.loads(output) == {"scopes": {}, "buffers": []}
        if report == "json"
        else "no temporaries" in output
    )


def test_a_scope_is_only_text_in_every_report():
    scope = "<a>&[bold]\x1b"
    text = CHAIN.replace('"int32")\n', f'"int32", scope={json.dumps(scope)})\n')
    assert list(json.loads(plan_memory(text, "--report", "json"))["scopes"]) == [scope]
    svg = ElementTree.fromstring(plan_memory(text, "--report", "svg"))
    labels = [it.text for it in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert labels[0].startswith("<a>&[bold]\\x1b: 128 bytes") and labels[-3:] == ["a", "b", "c"]
    assert all("<a>&[bold]\\x1b" in plan_memory(text, "--report", it) for it in ("table", "map"))


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({"lower_bound": 192}, "cannot fit in 128 bytes: 192 are alive at once"),
        ({"floor": 192}, "it is proved that every placement takes at least 192"),
        ({}, "no way was found to fit global in 128 bytes, though there may be one"),
    ],
)
def test_an_overflow_says_whether_it_is_proved(figures, words):
    plan = ShareStorage().describe(parse(CHAIN), Context())
    require_fit(plan, {"global": 128})
    with pytest.raises(TircError, match=words):
        require_fit({"global": plan["global"]._replace(bytes=256, **figures)}, {"global": 128})


def test_a_capacity_for_a_scope_that_is_not_there_gets_a_remark():
    assert (
        "did you mean global?"
        in capture(["plan-memory", "-", "--capacity", "globl=1", "--remarks"], CHAIN).stderr
    )
