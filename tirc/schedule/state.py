"""A schedule in progress: the module as the steps so far have left it, and those steps.

A step is a function whose first parameter is the `Schedule`, and whose others are TVM's. It checks,
and then assigns `sch.func`. If it raises, the schedule is as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Concatenate, Final, NamedTuple, ParamSpec, TypeVar

from tirc.analysis.access import Accesses, accesses_of
from tirc.errors import Diagnostic, Source, Span, TircError
from tirc.ir import Block, For, Init, Match, Module, PrimFunc, Stmt, Var
from tirc.ir.rewrite import deep
from tirc.schedule.outline import Outline, key_of, loops_and_blocks
from tirc.schedule.tree import Cursor

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class LoopRef:
    """Names a loop for as long as its variable lasts."""

    var: Var


@dataclass(frozen=True)
class BlockRef:
    """Names a block for as long as its `identity` lasts. An identity of None is the function's root."""

    identity: object
    name: str
    #: For a root, the function whose root it is.
    func: str | None = field(default=None, compare=False)

    @staticmethod
    def of(block: Block) -> BlockRef:
        return BlockRef(block.identity, block.name)


ROOT: Final = BlockRef(None, "root")


class Applied(NamedTuple):
    """A step that was taken, and the function that it was taken on."""

    name: str
    args: tuple[object, ...]
    keywords: dict[str, object]
    result: object
    func: PrimFunc


class Schedule:
    def __init__(
        self,
        module: Module,
        func: str | None = None,
        *,
        strict_float: bool = False,
        intrin: Sequence[Source] = (),
        simulate: bool = False,
        like: Schedule | None = None,
    ) -> None:
        """The nests that the function shares with that of `like` are not read again."""
        self._module = module
        self.original: Final = module
        if module.functions and any(graph.name == (func or "main") for graph in module.graphs):
            func = module.functions[0].name  # a graph has no loops; `work_on` chooses among its kernels
        self._default = func
        #: The function that steps work on. A root block that only annotates is kept apart, as `root`.
        self.func: PrimFunc
        self.root: Block | None
        self._stored: tuple[PrimFunc, Block | None]  # what `_module` has of the two
        #: Why no function is the one to work on, in a module with no entry, until a step names one.
        self._undecided: TircError | None = None
        self._take(module.functions[0] if func is None else module.entry(func))
        self.strict_float = strict_float
        #: The user's files of intrinsics, and whether `tensorize` writes their descriptions in their place.
        self.intrin, self.simulate = intrin, simulate
        self.trace: list[Applied] = []
        self.remarks: list[Diagnostic] = []
        self._depth = 0
        self._latest: Outline = Outline(self.func) if like is None else like._outline.copy()
        #: The function of each loop and block, as of when steps last turned away from it.
        self._owners: dict[object, str] = {}
        self.visit(func)

    @property
    def module(self) -> Module:
        if self._stored != (self.func, self.root):
            self._stored = func, root = self.func, self.root
            func = func if root is None else replace(func, body=(replace(root, body=func.body),))
            functions = tuple(func if it.name == func.name else it for it in self._module.functions)
            self._module = replace(self._module, functions=functions)
        return self._module

    def focus(self, name: str) -> None:
        """Makes the function `name` the one that steps work on."""
        self.visit(name)
        self._default = name

    def resume(self) -> None:
        """Turns back to the function that a block's bare name is looked up in."""
        self.visit(self._default)

    def visit(self, name: str | None) -> None:
        """Works on the function `name` until the end of this step. None is the entry."""
        if name == self.func.name:
            self._undecided = None
            return
        names = [func.name for func in self._module.functions]
        listed = f"the functions are {', '.join(names)}"
        if name is not None and name not in names:
            raise TircError(f"no function is called {name}", hint=listed)
        try:
            chosen, self._undecided = self._module.entry(name).name, None
        except TircError:
            hint = f'begin with sch.work_on("NAME"), or give --func; {listed}'
            self._undecided = TircError("the schedule does not say which function it is for", hint=hint)
            return
        if chosen != self.func.name:
            if self._owners:
                self._owners.update(dict.fromkeys(self._outline.homes, self.func.name))
            self._take(self.module.entry(chosen))

    def _take(self, func: PrimFunc) -> None:
        self._stored = without_root(func)
        self.func, self.root = self._stored

    def _follow(self, arguments: Iterable[object]) -> None:
        """Turns to the function that a step's loops and blocks are in."""
        if len(self._module.functions) == 1:
            return
        names = [name for name in dict.fromkeys(map(self._owner, _keys(arguments))) if name is not None]
        if len(names) > 1:
            raise TircError(f"one step cannot work on both {names[0]} and {names[1]}")
        self.visit(names[0] if names else self._default)

    def _owner(self, key: object) -> str | None:
        """The function that has the loop or block `key`. The key of a root is its function's name."""
        if key is None or isinstance(key, str):
            return key
        if key in self._outline.homes:
            return self.func.name
        if key not in self._owners:
            for func in self.module.functions:
                self._owners.update((key_of(stmt), func.name) for stmt in loops_and_blocks(func.body))
        return self._owners.get(key)

    def remark(self, span: Span | None, message: str) -> None:
        self.remarks.append(Diagnostic("remark", message, span))

    def loop(self, ref: LoopRef) -> Cursor[For]:
        if (cursor := self._outline.cursor(ref.var)) is None:
            hint = "use the loops that the step returned, or call get_loops again"
            raise TircError(
                f"loop {ref.var.name} no longer exists: {self._ender(ref.var)} replaced it", hint=hint
            )
        return cursor  # type: ignore[return-value]

    def block(self, ref: BlockRef | str) -> Cursor[Block]:
        """The block that `ref` names, which may not be the implicit root."""
        ref = self.named(ref) if isinstance(ref, str) else ref
        if ref.identity is None:
            raise TircError("this step cannot take the root block")
        if (cursor := self._outline.cursor(ref.identity)) is None:
            raise TircError(f"block {ref.name} no longer exists: {self._ender(ref.identity)} removed it")
        return cursor  # type: ignore[return-value]

    def named(self, name: str) -> BlockRef:
        if self._undecided is not None:
            raise self._undecided
        if name != "root" and len(alike := self._outline.blocks.get(name, ())) == 1:
            return BlockRef.of(*alike)
        blocks = [it for it in loops_and_blocks(self.func.body) if isinstance(it, Block)]
        found = [block for block in blocks if block.name == name]
        # TVM's buffers have names such as B.rf, which it prints as B_rf but hands on to blocks as they are.
        found = found or [it for it in blocks if it.name.replace(".", "_") == name.replace(".", "_")]
        if name == "root" and (not found or self.func.body[-1] is found[0]):
            return replace(ROOT, func=self.func.name)
        if len(found) == 1:
            return BlockRef.of(found[0])
        if found:
            notes = [Diagnostic("note", "one is here", block.span) for block in found]
            hint = "rename them, or pick one from get_child_blocks"
            raise TircError(f"{len(found)} blocks are called {name}", notes=notes, hint=hint)
        names = ", ".join(dict.fromkeys(["root", *(block.name for block in blocks if block.name)]))
        raise TircError(f"{self.func.name} has no block called {name}", hint=f"its blocks are {names}")

    def accesses(self, *around: Cursor[Stmt]) -> Accesses:
        """The function's accesses. Given cursors, it may leave out other nests and their temporaries."""
        if not around:
            return accesses_of(self.func)
        body = self._outline.excerpt(cursor.path[0].position for cursor in around)
        return (
            accesses_of(self.func)
            if len(body) == len(self.func.body)
            else Accesses(replace(self.func, body=body))
        )

    def _ender(self, key: object) -> str:
        """The last step that found the loop or block `key`."""
        steps = (
            applied.name
            for applied in self.trace[::-1]
            if key in map(key_of, loops_and_blocks(applied.func.body))
        )
        return f"an earlier {next(steps, 'step')}"

    @property
    def _outline(self) -> Outline:
        return self._latest.of(self.func)


def without_root(func: PrimFunc) -> tuple[PrimFunc, Block | None]:
    """The function and its root block apart, if that only annotates."""
    match func.body:
        case [Block("root", (), body, None, None | (), None | ()) as root] if not any(
            isinstance(stmt, Match | Init) for stmt in body
        ):
            return replace(func, body=body), root
    return func, None


def _keys(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _keys(value)
        elif isinstance(value, LoopRef | BlockRef):
            yield value.var if isinstance(value, LoopRef) else value.identity or value.func


def step(function: Callable[Concatenate[Schedule, _P], _R]) -> Callable[Concatenate[Schedule, _P], _R]:
    """Makes `function` a step: all or nothing, and recorded unless another step called it."""

    @wraps(function)
    def apply(sch: Schedule, /, *args: _P.args, **keywords: _P.kwargs) -> _R:
        if not sch._depth:
            sch._follow((*args, *keywords.values()))
        taken_on = sch.func
        before = sch._module, sch.func, sch.root, sch._stored
        sch._depth += 1
        try:
            with deep:
                result = function(sch, *args, **keywords)
        except TircError:
            sch._module, sch.func, sch.root, sch._stored = before
            raise
        finally:
            sch._depth -= 1
        if not sch._depth:
            sch.trace.append(Applied(function.__name__, args, keywords, result, taken_on))
        return result

    return apply
