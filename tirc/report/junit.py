"""The outcomes of golden tests as JUnit XML, the report that CI services display.

XML cannot hold most control characters even as references, so they are spelled out as escapes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tirc.driver.golden import Outcome
from tirc.report.diagnostics import show_diagnostic
from tirc.report.diff import show_diff
from tirc.report.text import visible


def as_junit(outcomes: Sequence[Outcome]) -> str:
    """A transcript that differs is a failure. A test that could not be run is an error."""
    cases = [_case(outcome) for outcome in outcomes]
    faults = Counter(child.tag for case in cases for child in case)
    totals = {
        "name": "tirc",
        "tests": str(len(cases)),
        "failures": str(faults["failure"]),
        "errors": str(faults["error"]),
        "time": f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    }
    root = Element("testsuites", totals)
    SubElement(root, "testsuite", totals, skipped="0").extend(cases)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _case(outcome: Outcome) -> Element:
    path = outcome.test.path
    names = {"classname": str(path.parent), "name": path.name, "file": str(path)}
    case = Element("testcase", {key: visible(name) for key, name in names.items()})
    case.set("time", f"{outcome.seconds:.3f}")
    if outcome.error is not None:
        fault = SubElement(case, "failure" if outcome.mismatch else "error")
        fault.set("message", visible(outcome.error.message))
        fault.text = show_diagnostic(outcome.error).plain
        if outcome.mismatch:
            fault.text += show_diff(*outcome.mismatch, guides=True).plain
    return case
