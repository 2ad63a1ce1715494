"""Seeded well-typed functions, built without the parser and with names that clash, as passes build them."""

import math
import random

from tirc.ir import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    REDUCE,
    VOID,
    AccessPtr,
    AddressOf,
    Alloc,
    Assert,
    Attr,
    Axis,
    Binary,
    Block,
    Broadcast,
    Buffer,
    Call,
    Callee,
    Cast,
    Const,
    Data,
    Evaluate,
    For,
    If,
    Init,
    Let,
    Load,
    LoopKind,
    Module,
    Not,
    PrimFunc,
    Ramp,
    Range,
    Region,
    Select,
    Shuffle,
    Store,
    Str,
    Var,
    View,
    While,
)
from tirc.ir.dtype import dtype

NAMES = ["a", "a", "a_1", "i", "i", "x.y", "for", "T", "range", "Module", "2d", "", "π"]
TYPES = [
    dtype(name) for name in ("int8", "int32", "int64", "uint32", "float16", "float32", "float64", "bool")
]
FLOATS = [0.0, -0.0, 1.0, -2.5, 0.1, 1e-4, 6e4, math.inf, -math.inf, math.nan]


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.vars, self.buffers = [], []

    def module(self):
        sizes = [Var(self.pick(NAMES), self.pick([INT32, INT64])) for _ in range(2)]
        self.buffers = [Buffer(f"p{i}", each, (Const(64, INT32),)) for i, each in enumerate(TYPES)]
        self.buffers.append(Buffer("q", FLOAT32, tuple(sizes)))
        self.vars = [*sizes, Var("k", INT32)]
        params = (*self.buffers, self.vars[-1])
        return Module((PrimFunc("main", params, self.body(3)),), self.pick([None, "Module"]))

    def leaf(self, type_):
        if type_.lanes > 1:
            if type_.is_index and self.rng.random() < 0.7:
                stride = self.pick(
                    [Const(step, type_.scalar) for step in (1, 1, 2, -1)] + [self.leaf(type_.scalar)]
                )
                return Ramp(self.expr(type_.scalar, 1), stride, type_.lanes)
            return Broadcast(self.leaf(type_.scalar), type_.lanes)
        known = [var for var in self.vars if var.dtype is type_]
        if known and self.rng.random() < 0.7:
            return self.pick(known)
        if type_.is_float:
            return Const(self.pick(FLOATS), type_)
        low, high = type_.limits
        return Const(self.rng.randint(max(low, -3), min(high, 7)), type_)

    def place(self, type_, depth):
        buffer = self.pick(
            [each for each in self.buffers if each.dtype is type_.scalar and (each.shape or type_.lanes == 1)]
        )
        lanes = [*[1] * len(buffer.shape), type_.lanes][1:]
        indices = tuple(self.expr(self.pick([INT32, INT64]).with_lanes(count), depth) for count in lanes)
        is_masked = type_.lanes > 1 and self.rng.random() < 0.3
        return buffer, indices, self.expr(BOOL.with_lanes(type_.lanes), depth) if is_masked else None

    def expr(self, type_, depth):
        if not depth:
            return self.leaf(type_)

        def sub(of=type_):
            return self.expr(of, self.rng.randrange(depth))

        other, mask = self.pick(TYPES).with_lanes(type_.lanes), BOOL.with_lanes(type_.lanes)
        makers = [
            lambda: Load(*self.place(type_, depth - 1)),
            lambda: Cast(type_, sub(other)),
            lambda: Select(sub(self.pick([mask, BOOL])), sub(), sub(), self.pick(["Select", "if_then_else"])),
            lambda: Shuffle((sub(type_.with_lanes(4)),), tuple(self.rng.choices(range(4), k=type_.lanes))),
        ]
        if type_.is_bool:
            ops = ["and", "or", "&", "|", "^"]
            makers += [
                lambda: Not(sub()),
                lambda: Binary(self.pick(["==", "!=", "<", "<=", ">", ">="]), sub(other), sub(other)),
            ] * 3
        elif type_.is_float:
            ops = ["+", "-", "*", "/", "min", "max"]
            makers.append(
                lambda: Call(Callee.INTRINSIC, self.pick(["exp", "fabs", "floor"]), (sub(),), type_)
            )
        else:
            ops = ["+", "-", "*", "/", "//", "%", "truncmod", "ceildiv", "min", "&", "|", "^", "<<", ">>"]
            makers.append(
                lambda: Call(Callee.INTRINSIC, self.pick(["bitwise_not", "popcount"]), (sub(),), type_)
            )
        return self.pick(makers + [lambda: Binary(self.pick(ops), sub(), sub())] * 6)()

    def body(self, depth, *bound):
        outer = self.vars, self.buffers
        self.vars, self.buffers = [*self.vars, *bound], list(self.buffers)
        body = tuple(self.stmt(depth) for _ in range(self.rng.randrange(5)))
        self.vars, self.buffers = outer
        return body

    def stmt(self, depth):
        kinds = ["store", "store", "let", "alloc", "view", "call", "check"] + [
            "loop",
            "loop",
            "block",
            "nest",
        ] * bool(depth)
        return getattr(self, self.pick(kinds))(depth - 1)

    def some_type(self):
        return self.pick(TYPES).with_lanes(self.pick([1, 1, 1, 3, 4]))

    def store(self, depth):
        type_ = self.some_type()
        buffer, indices, mask = self.place(type_, 1)
        return Store(buffer, indices, self.expr(type_, 3), mask)

    def let(self, depth):
        value = self.expr(self.some_type(), 2)
        self.vars.append(Var(self.pick(NAMES), value.dtype, exact=value.exact))
        return Let(self.vars[-1], value)

    def alloc(self, depth):
        shape = self.pick([(), (Const(1, INT32),), (Const(2, INT64), self.vars[0])])
        self.buffers.append(
            Buffer(self.pick(NAMES), self.pick(TYPES), shape, self.pick(["global", "local", "a.b"]))
        )
        return Alloc(self.buffers[-1], self.pick([(), (), (("k", (1, "v")),)]), len(shape) == 1)

    def view(self, depth):
        source = self.pick(self.buffers)
        type_, offset = self.pick([source.dtype, INT32]), self.pick([None, None, self.vars[2]])
        self.buffers.append(Buffer(self.pick(NAMES), type_, (Const(8, INT32),), source.scope, offset=offset))
        return View(self.buffers[-1], Data(source))

    def call(self, depth):
        buffer, indices, _ = self.place(FLOAT32, 0)
        pointer = AccessPtr(buffer, INT32, self.leaf(INT32), self.leaf(INT64), 3)
        args = self.rng.sample(
            [AddressOf(buffer, indices), Data(buffer), pointer, Str('a"\\\n'), self.leaf(FLOAT32)], 2
        )
        return Evaluate(Call(Callee.EXTERN, "f", tuple(args), self.pick([VOID, INT32])))

    def check(self, depth):
        return Assert(self.expr(BOOL, 1), 'it\'s "wrong"\t')

    def loop(self, depth):
        var, kind = (
            Var(self.pick(NAMES), self.pick([INT32, INT64])),
            self.pick([*LoopKind, *[LoopKind.SERIAL] * 5]),
        )
        start, stop = self.pick([Const(0, var.dtype), self.leaf(var.dtype)]), self.leaf(var.dtype)
        thread = "threadIdx.x" if kind is LoopKind.THREAD else None
        step, attrs = 1 if thread else self.pick([1, 1, 1, 2, -1]), self.pick([(), (), ((REDUCE, 1),)])
        return For(var, start, stop, self.body(depth, var), kind, step, thread, attrs)

    def block(self, depth):
        axes = tuple(
            Axis(
                Var(self.pick(NAMES), INT32),
                self.pick(["spatial", "reduce"]),
                Const(0, INT32),
                Const(4, INT32),
                self.leaf(INT32),
            )
            for _ in range(self.rng.randrange(3))
        )
        where, reads = (
            self.pick([None, self.expr(BOOL, 1)]),
            (Region(self.buffers[0], (Range(self.leaf(INT32)),)),),
        )
        init = self.pick([(), (Init(self.body(0)),)])
        return Block(
            "b",
            axes,
            init + self.body(depth, *[axis.var for axis in axes]),
            where,
            self.pick([None, (), reads]),
        )

    def nest(self, depth):
        test, body = self.expr(BOOL, 2), self.body(depth)
        return self.pick(
            [If(test, body, self.body(depth)), While(test, body), Attr(self.leaf(INT32), "k", Str("v"), body)]
        )
