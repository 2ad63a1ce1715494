"""A memory plan for other programs to read. A figure that depends on an unbounded size is null."""

from __future__ import annotations

import json

from tirc.passes.planning.plan import Plan


def as_json(plan: Plan) -> str:
    """One scope or buffer on each line, so that `diff` and `grep` work."""
    scopes = [
        f"{json.dumps(scope)}: "
        + json.dumps({key: None if own.unknown else getattr(own, key) for key in ("bytes", "lower_bound")})
        for scope, own in plan.items()
    ]
    buffers = [
        json.dumps(
            {
                "name": it.name,
                "function": it.function,
                "scope": scope,
                "elements": it.elements,
                "bytes": it.bytes,
                "offset": it.offset,
            }
        )
        for scope, own in plan.items()
        for it in own.buffers
    ]
    return f'{{\n  "scopes": {{{_lines(scopes)}}},\n  "buffers": [{_lines(buffers)}]\n}}\n'


def _lines(items: list[str]) -> str:
    return ",".join(f"\n    {item}" for item in items) + ("\n  " if items else "")
