"""Reading blocks: `T.sblock`, its axes, guard, regions and attributes, and `T.init`.

The text may mix these with the block's own lets and buffers. In the IR they stand outside the body,
so a let is written out where they use it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, Literal

from tirc.errors import Span, note
from tirc.ir import build
from tirc.ir.expr import Buffer, BufferUse, Const, Expr, Var
from tirc.ir.rewrite import Rewriter
from tirc.ir.stmt import Alloc, Axis, Block, Body, Init, Let, Match, Range, Region, Stmt, View
from tirc.ir.walk import subexprs
from tirc.syntax import typed
from tirc.syntax.attributes import read_attrs, sorted_attrs
from tirc.syntax.body import Header
from tirc.syntax.forms import statement_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.loops import counting
from tirc.syntax.scope import Scalar

if TYPE_CHECKING:
    from tirc.syntax.statements import StmtReader

_KINDS: Final[dict[str, Literal["spatial", "reduce", "scan", "opaque"]]] = {
    "T.axis.spatial": "spatial",
    "T.axis.reduce": "reduce",
    "T.axis.scan": "scan",
    "T.axis.opaque": "opaque",
    "S": "spatial",
    "R": "reduce",
}
_DECLARATIONS: Final = (Let, Alloc, View, Match)


def finish(header: Header, name: str, body: Body, span: Span) -> Block:
    reads, writes = header.regions.get("T.reads"), header.regions.get("T.writes")
    body = (*header.hoisted, *body)
    return Block(
        name, tuple(header.axes), body, header.where, reads, writes, sorted_attrs(header.attrs), span
    )


@statement_form("heads", "name? no_realize?", "T.sblock")
def _block(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    given = call.get("name")
    if target is not None or (given is not None and given.kind in ("list", "tuple")):
        hint = 'put the block inside `for i, j in T.grid(...)`, and bind axes with T.axis.remap("SS", [i, j])'
        raise cx.error("`block([...]) as [...]` is TVM 0.8's form of a block", call.node, hint)
    name, outer = cx.string(given) if given else "", cx.header

    def close(body: Body) -> Body:
        cx.header = outer
        return (finish(header, name, body, call.span),)

    cx.frames.open(call.span, close)
    cx.header = header = Header(cx.frames.current, cx.scope.depth)


def _header(cx: StmtReader, call: Arguments, *, or_root: bool = False) -> Header:
    """The block that the statement must stand directly in."""
    if cx.scope.depth != cx.header.depth or (cx.header is cx.root and not or_root):
        raise cx.error(f"{call.title} must stand directly inside `with T.sblock(...)`", call.node)
    return cx.header


class _Outside(Rewriter):
    """Writes out the block's lets, and the axes too if they are not yet in scope."""

    def __init__(self, header: Header, *, before_axes: bool) -> None:
        super().__init__({axis.var: axis.value for axis in header.axes} if before_axes else {})
        self.declared = header.declared

    def expr(self, expr: Expr) -> Expr:
        subject = expr.buffer if isinstance(expr, BufferUse) else expr
        declaration = self.declared.get(subject) if isinstance(subject, Var | Buffer) else None
        if isinstance(declaration, Let):
            if declaration.var not in self.values:
                self.values[declaration.var] = typed.repeated(self.expr(declaration.value))
        elif declaration is not None:
            message = (
                f"a block's axes, guard and regions cannot use {subject!r}, which the block itself declares"
            )
            raise typed.Mistyped(message, expr.span)
        return self.operands(expr)


def _outside(header: Header, value: Expr) -> Expr:
    axes = {axis.var for axis in header.axes}
    if header.declared or any(part in axes for part in subexprs(value) if isinstance(part, Var)):
        return typed.repeated(_Outside(header, before_axes=True).expr(value))
    return value


def _add_axis(cx: StmtReader, header: Header, name: Node, kind: str, parts: list[Expr]) -> None:
    start, stop, value = counting([_outside(header, part) for part in parts], cx.span(name))
    var = Var(name.text, value.dtype, cx.span(name))
    header.axes.append(Axis(var, _KINDS[kind], start, stop, value))
    cx.domains[var] = start, stop
    cx.bind(name, var)


@statement_form("declares", "dom binding dtype?", *[name for name in _KINDS if name.startswith("T.")])
def _axis(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    header, domain = _header(cx, call), call["dom"]
    bounds = domain.args[1:] if cx.called(domain) in ("T.Range", "I.Range", "range") else elements(domain)
    if not 1 <= len(bounds) <= 2:
        raise cx.error("an axis's domain is an extent, or (start, stop)", domain)
    ends = [cx.integer(node, "an axis's domain") for node in bounds]
    value = cx.integer(call["binding"], "an axis's value")
    start = ends[0] if len(ends) == 2 else Const(0, ends[0].dtype)
    _add_axis(cx, header, cx.one_name(target), cx.called(call.node), [start, ends[-1], value])


@statement_form("declares", "kinds bindings dtype?", "T.axis.remap")
def _remap(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    header, kinds = _header(cx, call), cx.string(call["kinds"])
    loops = [
        (node, value)
        for node in elements(call["bindings"])
        for value in cx.sequence(node if node.kind != "star" else node.args[0])
    ]
    if set(kinds) - {"S", "R"} or len(kinds) != len(loops):
        raise cx.error(f"expected {len(loops)} letters, each S (spatial) or R (reduce)", call["kinds"])
    for name, kind, (node, value) in zip(cx.names(target, len(loops)), kinds, loops, strict=True):
        if not isinstance(value, Var) or value not in cx.domains:
            hint = "give the axis its domain yourself, with T.axis.spatial(extent, value)"
            raise cx.error(f"{call.title} takes the variables of loops that count upwards", node, hint)
        _add_axis(cx, header, name, kind, [*cx.domains[value], value])


@statement_form("acts", "predicate", "T.where")
def _where(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    header = _header(cx, call)
    test = _outside(header, cx.test(call["predicate"]))
    header.where = test if header.where is None else build.binary("and", header.where, test, call.span)


def read_region(cx: StmtReader, node: Node) -> Region:
    """`A[i, 0:4]`, or `A` for the whole of it."""
    meaning = cx.meaning(node)
    if isinstance(meaning, Scalar):
        return Region(meaning.buffer, (Range(build.integer(0)),), cx.span(node))
    if node.kind != "subscript":
        return _whole(cx.buffer(node), cx.span(node))
    buffer, parts = cx.buffer(node.args[0]), node.args[1:]
    parts = elements(parts[0]) if len(parts) == 1 else parts
    cx.check_rank(buffer, len(parts), node)
    ranges = []
    for part, size in zip(parts, buffer.shape, strict=True):
        if part.kind != "slice":
            ranges.append(Range(cx.integer(part, "a region's index")))
            continue
        start, stop, step = cx.bounds(part, size)
        if step != 1:
            raise cx.error("a region has no step", part)
        ranges.append(Range(start, stop))
    return Region(buffer, tuple(ranges), cx.span(node))


def _whole(buffer: Buffer, span: Span | None) -> Region:
    return Region(buffer, tuple([Range(Const(0, size.dtype), size) for size in buffer.shape]), span)


@statement_form("acts", "*", "T.reads", "T.writes")
def _regions(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    header, form = _header(cx, call, or_root=True), cx.called(call.node)
    regions = list(header.regions.get(form, ()))
    for node in [item for arg in call.rest for item in elements(arg)]:
        region: Region | None = read_region(cx, node)
        while region is not None and (declaration := header.declared.get(region.buffer)) is not None:
            region = _beneath(declaration)
        if region is not None:
            regions.append(_Outside(header, before_axes=False).region(region) if header.declared else region)
    header.regions[form] = tuple(regions)


def _beneath(declaration: Stmt) -> Region | None:
    """What a buffer of the block's own stands for outside it, if anything."""
    if isinstance(declaration, Match):
        return declaration.source
    if isinstance(declaration, View) and isinstance(declaration.data, BufferUse):
        return _whole(declaration.data.buffer, declaration.span)
    return None


@statement_form("acts", "attrs", "T.sblock_attr")
def _attributes(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    _header(cx, call, or_root=True).attrs.update(read_attrs(cx, call["attrs"]))


@statement_form("heads", "", "T.init")
def _init(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    """It runs before the block's other statements wherever it is written, so it moves above them."""
    body = cx.header.body
    if cx.header is cx.root or cx.frames.current is not body:
        raise cx.error(f"{call.title} must stand directly inside `with T.sblock(...)`", call.node)
    place = next((i for i, stmt in enumerate(body) if not isinstance(stmt, _DECLARATIONS)), len(body))
    for stmt in body[place:]:
        if isinstance(stmt, Init):
            raise cx.error(
                "a block has only one T.init", call.node, notes=[note("the first is here", stmt.span)]
            )
        if isinstance(stmt, _DECLARATIONS):
            raise cx.error(
                "T.init runs first in its block", call.node, "move it above the block's other statements"
            )

    def close(inner: Body) -> Body:
        body.insert(place, Init(inner, call.span))
        return ()

    cx.frames.open(call.span, close)
