"""Reading loops: `for`, threads that are launched, and the `T.attr` statements that stand for both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from tirc.errors import Span, TircError, suggest
from tirc.ir import build
from tirc.ir.dtype import INT32, DType
from tirc.ir.expr import Buffer, Const, Data, Expr, Var
from tirc.ir.stmt import Attr, AttrValue, Body, For, LoopKind
from tirc.syntax import spellings, typed
from tirc.syntax.attributes import read_attrs, read_value, sorted_attrs
from tirc.syntax.forms import statement_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements
from tirc.syntax.scope import Counters, Thread

if TYPE_CHECKING:
    from tirc.syntax.statements import StmtReader

#: How deep loops may nest. The time of several passes, and of LLVM, grows with its square.
MAX_LOOPS: Final = 128
_KINDS: Final = {"range": LoopKind.SERIAL} | {f"T.{kind.value}": kind for kind in LoopKind}
_OPTIONS: Final = "* annotations? unroll? dtype?"


def too_many_loops(span: Span) -> TircError:
    message = f"loops are nested more than {MAX_LOOPS} deep, the most that tirc reads"
    return TircError(message, span, hint="fuse some of them")


def counting(values: Sequence[Expr], span: Span, dtype: DType = INT32) -> list[Expr]:
    """Integers in the one type that a loop or an axis counts in, which has at least 32 bits."""
    if all(value.dtype is dtype for value in values):
        return list(values)
    return typed.unify([*values, Const(0, dtype)], span)[:-1]


def open_for(cx: StmtReader, node: Node) -> None:
    """Opens the loops of `for ... in ...:`."""
    target, iterable, _ = node.args
    form, span = cx.called(iterable), cx.span(node, iterable)
    if form == "T.grid":
        _open_grid(cx, target, Arguments(cx, iterable, "* dtype?"), span)
        return
    if form not in _KINDS:
        hint = suggest(form, [*_KINDS, "T.grid"]) if form.startswith("T.") else spellings.METAPROGRAMMING
        raise cx.error("a loop runs over range, T.grid, T.serial, T.parallel or their kin", iterable, hint)
    kind = _KINDS[form]
    third = {"range": f"step? {_OPTIONS}", "T.thread_binding": f"thread? {_OPTIONS} step?"}
    call = Arguments(cx, iterable, f"start stop? {third.get(form, f'{_OPTIONS} step?')}")
    stop, thread = call.get("stop"), call.get("thread")
    if kind is LoopKind.THREAD and thread is None:
        if stop is None or stop.kind != "string":
            raise cx.error(f'{call.title} needs a thread, such as thread="threadIdx.x"', iterable)
        stop, thread = None, stop
    bounds = [cx.integer(bound, "a loop's bound") for bound in (call["start"], stop) if bound is not None]
    step = cx.constant(call["step"], "a loop's step") if call.get("step") else 1
    if not step:
        raise cx.error("a loop's step cannot be 0", call["step"])
    attrs = read_attrs(cx, call.get("annotations"))
    if (unroll := call.get("unroll")) is not None:
        attrs["pragma_unroll"] = read_value(cx, unroll)
    bounds = counting(bounds, span, _counter(cx, call))
    _open(cx, cx.one_name(target), bounds, span, kind, step, cx.string(thread) if thread else None, attrs)


def _counter(cx: StmtReader, call: Arguments) -> DType:
    stated = call.get("dtype")
    dtype = cx.dtype(stated) if stated else INT32
    if not dtype.is_index or dtype.lanes > 1:
        raise cx.error("a loop counts in int32 or int64", call["dtype"])
    return dtype


def _open_grid(cx: StmtReader, target: Node, call: Arguments, span: Span) -> None:
    loops: list[list[Expr]] = []
    for node in call.rest:
        values = cx.exprs(node.args if node.kind == "tuple" else [node])
        values = [typed.scalar(typed.integral(value, "an extent"), "an extent") for value in values]
        if node.kind != "tuple":
            loops += [[extent] for extent in values]
        elif len(values) == 2:
            loops.append([values[0], typed.folded("+", typed.repeated(values[0]), values[1])])
        else:
            raise cx.error(f"{call.title} takes extents, or pairs (start, extent)", node)
    names, rest = _grid_names(cx, target, len(loops))
    counters = []
    for name, bounds in zip(names, loops, strict=True):
        var = _open(cx, name, counting(bounds, span, _counter(cx, call)), span)
        counters += [var] if name is rest else []
    if rest is not None:
        cx.bind(rest, Counters(tuple(counters)))


def _grid_names(cx: StmtReader, target: Node, count: int) -> tuple[Sequence[Node], Node | None]:
    """A name for each loop, and the one that stands for several: a starred one, or a lone one."""
    names = list(elements(target))
    starred = [place for place, name in enumerate(names) if name.kind == "star"]
    if target.kind == "NAME" and count > 1:
        return [target] * count, target
    if len(starred) != 1 or len(names) > count:
        return cx.names(target, count), None
    rest = cx.one_name(names[starred[0]].args[0])
    names[starred[0] : starred[0] + 1] = [rest] * (count - len(names) + 1)
    return [cx.one_name(name) for name in names], rest


def _open(
    cx: StmtReader,
    name: Node,
    bounds: list[Expr],
    span: Span,
    kind: LoopKind = LoopKind.SERIAL,
    step: int = 1,
    thread: str | None = None,
    attrs: dict[str, AttrValue] | None = None,
) -> Var:
    """`bounds` is a stop, or a start and a stop."""
    var = Var(name.text, bounds[0].dtype, cx.span(name))
    start, stop = bounds if len(bounds) == 2 else (Const(0, var.dtype), bounds[0])
    annotations = sorted_attrs(cx.pragmas.pop(name.text, {}) | (attrs or {}))

    outer = cx.loops
    if outer >= MAX_LOOPS:
        raise too_many_loops(span)

    def close(body: Body) -> Body:
        cx.loops = outer
        return (For(var, start, stop, body, kind, step, thread, annotations, span),)

    cx.frames.open(span, close)
    cx.loops += 1
    if step > 0:
        cx.domains[var] = start, stop
    if thread is not None:
        cx.threads[var] = thread
    cx.bind(name, var)
    return var


# Threads


@statement_form("declares", "thread_tag dtype?", "T.env_thread")
def _declare_thread(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    cx.bind(cx.one_name(target), Thread(cx.string(call["thread_tag"])))


def _thread_tag(cx: StmtReader, node: Node) -> str | None:
    meaning = cx.meaning(node)
    return (
        meaning.tag
        if isinstance(meaning, Thread)
        else cx.threads.get(meaning)
        if isinstance(meaning, Var)
        else None
    )


@statement_form("either", "thread extent", "T.launch_thread")
def _launch(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    thread = call["thread"]
    tag = cx.string(thread) if thread.kind == "string" else _thread_tag(cx, thread)
    if tag is None:
        raise cx.error('expected a thread: a name from T.env_thread, or one such as "threadIdx.x"', thread)
    if target is None and thread.kind == "string":
        target = Node("NAME", (), tag.replace(".", "_"), thread.start, thread.end, 0)
    _open_thread(cx, cx.one_name(target or thread), tag, call["extent"], call.span)


def _open_thread(cx: StmtReader, name: Node, tag: str, extent: Node, span: Span) -> None:
    bounds = counting([cx.integer(extent, "a thread's extent")], span)
    _open(cx, name, bounds, span, LoopKind.THREAD, 1, tag)
    cx.loops = 0  # the text shows no loop here, so `break` must not come to mean this one


# T.attr


@statement_form("acts", "node attr_key? value?", "T.attr")
def _attribute(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    subject = call["node"]
    if subject.kind == "dict" and not call.get("attr_key"):
        for pair in subject.args:
            _open_attr(cx, build.integer(0), cx.string(pair.args[0]), pair.args[1], call.span)
        return
    if not call.get("attr_key") or not call.get("value"):
        raise cx.error(f"{call.title} takes a target, a key and a value", call.node)
    key, value, tag = cx.string(call["attr_key"]), call["value"], _thread_tag(cx, subject)
    if cx.called(subject) == "T.iter_var":
        axis = Arguments(cx, subject, "var dom? iter_type? thread_tag?")
        subject, tag = axis["var"], cx.string(axis["thread_tag"]) if axis.get("thread_tag") else None
    if key in ("thread_extent", "virtual_thread") and tag:
        _open_thread(cx, cx.one_name(subject), tag, value, call.span)
        return
    meaning = cx.meaning(subject)
    is_unbound = meaning is None or (isinstance(meaning, Var) and meaning in cx.unbound)
    if subject.kind == "NAME" and is_unbound and (meaning is not None or key.startswith("pragma_")):
        _await_loop(cx, subject, key, read_value(cx, value))
    elif isinstance(meaning, Buffer):
        _open_attr(cx, Data(meaning, True, cx.span(subject)), key, value, call.span)
    else:
        _open_attr(cx, cx.argument(subject), key, value, call.span)


def _open_attr(cx: StmtReader, target: Expr, key: str, node: Node, span: Span) -> None:
    value = cx.argument(node)
    cx.frames.open(span, lambda body: (Attr(target, key, value, body, span),))


def _await_loop(cx: StmtReader, name: Node, key: str, value: AttrValue) -> None:
    """An attribute of a variable that has no value yet annotates the loop that will bind it."""
    cx.pragmas.setdefault(name.text, {})[key] = value

    def close(body: Body) -> Body:
        if name.text in cx.pragmas:
            raise cx.error(f"no loop over `{name.text}` follows this attribute", name)
        return body

    cx.frames.open(cx.span(name), close)
