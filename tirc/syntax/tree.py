"""Any file of the grammar as a generic tree, built while the LALR tables run.

The tree has the shape that Lark would give it: see `grammar/tir.lark` for the kinds of `Node`.
Brackets that only group leave no node, and widen the one inside them.
"""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.errors import Source, Span, TircError
from tirc.syntax.lexer import Comment, Lexer, Node
from tirc.syntax.tables import GROUP, SPLICE, Action, tables

#: A sum is as deep as it has terms.
MAX_DEPTH: Final = 30_000
#: One level of nesting leaves at most five symbols waiting, as `f(a, b, ` does.
_MAX_WAITING: Final = 5 * MAX_DEPTH + 100


class Tree(NamedTuple):
    source: Source
    statements: list[Node]
    comments: list[Comment]


class TooDeep(TircError):
    """Nesting past `MAX_DEPTH`."""


def parse_tree(source: Source, part: Span | None = None) -> Tree:
    lexer = Lexer(source, part)
    _, _, table, start, accept = tables()
    state = table[start]
    states: list[dict[str, Action]] = []  # the state in which each of `nodes` began
    nodes: list[Node] = []
    for token in lexer.tokens():
        kind = token.kind
        action = state.get(kind)
        while not isinstance(action, int):
            if isinstance(action, str):
                symbol = action
            elif action is None:
                from tirc.syntax.unexpected import unexpected

                raise unexpected(lexer, token, [*states, state], nodes)
            else:
                symbol, made, size, kept = action
                node = _build(made, nodes[-size:], kept)
                if node.depth > MAX_DEPTH:
                    raise _too_deep(lexer.span(nodes[-1]))
                nodes[-size:] = (node,)
                del states[len(nodes) :]
            target: int = states[-1][symbol]  # type: ignore[assignment]  # a rule always leads to a state
            if target == accept:
                return Tree(source, list(nodes[0].args), lexer.comments)
            state = table[target]
            action = state.get(kind)
        states.append(state)
        nodes.append(token)
        state = table[action]
        if len(nodes) > _MAX_WAITING:
            raise _too_deep(lexer.span(token))
    raise AssertionError("the last token is either accepted or refused")


def _too_deep(span: Span) -> TircError:
    message = f"this is nested more than {MAX_DEPTH:,} deep, the most that tirc reads"
    return TooDeep(message, span, hint="give parts of it names, or use a loop")


def _build(kind: str, parts: list[Node], kept: tuple[int, ...]) -> Node:
    start, end = parts[0].start, parts[-1].end
    if kind == GROUP:
        inner = parts[kept[0]]
        inner.start, inner.end = start, end
        return inner
    args: list[Node] = []
    depth = 0
    for place in kept:
        part = parts[place]
        if part.kind != SPLICE:
            args.append(part)
        elif args:
            args += part.args
        else:
            args = part.args  # type: ignore[assignment]  # a list grows in place, to take linear time
        if part.depth > depth:
            depth = part.depth
    return Node(kind, args, "", start, end, depth if kind == SPLICE else depth + 1)
