"""A small typed builder of LLVM IR text, for `llvmlite.binding.parse_assembly`.

    module = Module()
    fn = module.define("axpy", F32, [F32, F32])
    x, y = fn.params
    fn.ret(2.0 * x + y)

A value knows its function, so operators append to that function's current block, and a Python number
beside a value becomes a constant of the value's type, in every lane. Integer operators wrap and are
signed; float operators are strict IEEE. `Function.op` and `Function.compare` spell all the others.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Final, Literal, TypeAlias

Kind = Literal["int", "float", "ptr", "void", "aggregate"]


class Type:
    """A scalar, a vector of `lanes` scalars, or an aggregate. Types are interned: compare them with `is`."""

    __slots__ = ("bits", "is_float", "kind", "lanes", "scalar_text", "text")

    def __init__(self, kind: Kind, scalar_text: str, bits: int, lanes: int) -> None:
        self.kind: Final = kind
        self.scalar_text: Final = scalar_text
        #: The width of one lane.
        self.bits: Final = bits
        self.lanes: Final = lanes
        self.is_float: Final = kind == "float"
        self.text: Final = scalar_text if lanes == 1 else f"<{lanes} x {scalar_text}>"

    def __repr__(self) -> str:
        return self.text

    def with_lanes(self, lanes: int) -> Type:
        """One lane is the scalar itself, never a vector of one."""
        return _intern(self.kind, self.scalar_text, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return self.with_lanes(1)

    @property
    def mangled(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        scalar = "p0" if self.kind == "ptr" else f"{self.kind[0]}{self.bits}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"


_intern = cache(Type)


def padded_lanes(lanes: int) -> int:
    """The power of two to which LLVM pads a vector of that many lanes."""
    return 1 << (lanes - 1).bit_length()


def int_type(bits: int, lanes: int = 1) -> Type:
    return _intern("int", f"i{bits}", bits, lanes)


def array_type(element: Type, count: int) -> Type:
    return _intern("aggregate", f"[{count} x {element}]", 0, 1)


def struct_type(*fields: Type) -> Type:
    return _intern("aggregate", "{" + ", ".join(field.text for field in fields) + "}", 0, 1)


I1, I8, I16, I32, I64 = (int_type(bits) for bits in (1, 8, 16, 32, 64))
F16 = _intern("float", "half", 16, 1)
F32 = _intern("float", "float", 32, 1)
F64 = _intern("float", "double", 64, 1)
PTR = _intern("ptr", "ptr", 64, 1)
VOID = _intern("void", "void", 0, 1)

Operand: TypeAlias = "Value | int | float"


def _operator(on_ints: str, on_floats: str = "", swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        opcode = on_floats if self.type.is_float else on_ints
        fn = _owner(self, other)
        return fn.op(opcode, other, self) if swap else fn.op(opcode, self, other)

    return apply


def _comparison(on_ints: str, on_floats: str) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        return _owner(self, other).compare(on_floats if self.type.is_float else on_ints, self, other)

    return apply


def _owner(value: Value, other: Operand) -> Function:
    return other.fn if value.owner is None and isinstance(other, Value) else value.fn


class Value:
    """An SSA value, a constant or a global. `str` gives it with its type, and `text` without."""

    __slots__ = ("owner", "text", "type")

    def __init__(self, type: Type, text: str, owner: Function | None = None) -> None:
        self.type: Final = type
        self.text: Final = text
        self.owner: Final = owner

    def __repr__(self) -> str:
        return f"{self.type.text} {self.text}"

    @property
    def fn(self) -> Function:
        assert self.owner is not None, f"{self} belongs to no function: make it with Function.const"
        return self.owner

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")

    __add__ = _operator("add", "fadd")
    __radd__ = _operator("add", "fadd", swap=True)
    __sub__ = _operator("sub", "fsub")
    __rsub__ = _operator("sub", "fsub", swap=True)
    __mul__ = _operator("mul", "fmul")
    __rmul__ = _operator("mul", "fmul", swap=True)
    __truediv__ = _operator("sdiv", "fdiv")
    __rtruediv__ = _operator("sdiv", "fdiv", swap=True)
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")
    lshr = _operator("lshr")
    __lt__ = _comparison("slt", "olt")
    __le__ = _comparison("sle", "ole")
    __gt__ = _comparison("sgt", "ogt")
    __ge__ = _comparison("sge", "oge")
    eq = _comparison("eq", "oeq")
    ne = _comparison("ne", "une")

    def __neg__(self) -> Value:
        return self.fn.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def min(self, other: Operand) -> Value:
        """By signed comparison. Of floats, it is this value if either is NaN, and so is `max`."""
        return _owner(self, other).select(self > other, other, self)

    def max(self, other: Operand) -> Value:
        return _owner(self, other).select(self < other, other, self)

    def like(self, number: Operand) -> Value:
        """`number` as a constant of this value's type. A value passes through."""
        return number if isinstance(number, Value) else const(self.type, number, self.owner)

    def cast(self, opcode: str, to: Type) -> Value:
        """Convert each lane to the scalar type of `to`, by `sext`, `fptosi`, `bitcast` and so on."""
        to = to.with_lanes(self.type.lanes)
        return self if to is self.type else self.fn.emit(to, f"{opcode} {self} to {to.text}")


def _literal(scalar: Type, number: int | float) -> str:
    if scalar is F16:
        return "0xH" + struct.pack(">e", number).hex()
    if scalar is F32:
        (number,) = struct.unpack("f", struct.pack("f", number))
    if scalar.is_float:
        return "0x" + struct.pack(">d", number).hex()
    assert isinstance(number, int), f"{number} is no {scalar}"
    half = 1 << scalar.bits - 1
    return str((number + half) % (2 * half) - half)


def const(type: Type, number: int | float, owner: Function | None = None) -> Value:
    """`number` in every lane, wrapped or rounded to `type`. A pointer or an aggregate can only be 0."""
    if type.kind in ("ptr", "aggregate"):
        assert number == 0
        return Value(type, "null" if type is PTR else "zeroinitializer", owner)
    text = _literal(type.scalar, number)
    return Value(type, text if type.lanes == 1 else f"splat ({type.scalar_text} {text})", owner)


def const_vector(scalar: Type, numbers: Sequence[int | float], owner: Function | None = None) -> Value:
    if len(numbers) == 1:
        return const(scalar, numbers[0], owner)
    lanes = ", ".join(str(const(scalar, number)) for number in numbers)
    return Value(scalar.with_lanes(len(numbers)), f"<{lanes}>", owner)


def const_array(element: Type, items: Sequence[Operand]) -> Value:
    texts = ", ".join(str(item if isinstance(item, Value) else const(element, item)) for item in items)
    return Value(array_type(element, len(items)), f"[{texts}]")


def quote(data: str | bytes) -> str:
    """Any text or bytes, between the quotes that LLVM's names and strings use."""
    raw = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02X" % byte[0][0], raw).decode() + '"'


class Block:
    __slots__ = ("label", "lines", "phis", "terminated")

    def __init__(self, label: str) -> None:
        #: With its leading `%`.
        self.label: Final = label
        self.phis: Final[list[Phi]] = []
        self.lines: Final[list[str]] = []
        self.terminated = False

    def __str__(self) -> str:
        phis = (f"{phi.text} = phi {phi.type} {', '.join(phi.incoming)}" for phi in self.phis)
        end = () if self.terminated else ("unreachable",)
        return "\n  ".join((f"{self.label[1:]}:", *phis, *self.lines, *end))


class Phi(Value):
    __slots__ = ("incoming",)

    def __init__(self, type: Type, text: str, owner: Function) -> None:
        super().__init__(type, text, owner)
        self.incoming: Final[list[str]] = []

    def add(self, value: Operand, source: Block) -> None:
        self.incoming.append(f"[{self.like(value).text}, {source.label}]")


class Symbol(Value):
    """The address of a function, with what a call needs to know."""

    __slots__ = ("call_type", "param_types", "result")

    def __init__(self, text: str, result: Type, params: Sequence[Type], variadic: bool = False) -> None:
        super().__init__(PTR, text)
        self.result: Final = result
        self.param_types: Final = tuple(params)
        self.call_type: Final = f"{result} ({self.signature(variadic)})" if variadic else result.text

    def signature(self, variadic: bool) -> str:
        return ", ".join([*(param.text for param in self.param_types), *["..."] * variadic])


class Function:
    """A function under construction. Instructions go to the end of `block`, which may be assigned.

    Code after a terminator lands in a fresh, unreachable block, so callers need not check for one.
    """

    def __init__(self, module: Module, symbol: Symbol, header: str) -> None:
        self.module: Final = module
        self.symbol: Final = symbol
        self.params: Final = [Value(type, f"%a{i}", self) for i, type in enumerate(symbol.param_types)]
        self._header = header
        self._count = 0
        self._blocks: list[Block] = []
        self._allocas = self.new_block("entry")
        self.block = self._allocas
        start = self.new_block("start")
        self.branch(start)
        self.block = start

    def __str__(self) -> str:
        return "\n".join((self._header + " {", *map(str, self._blocks), "}"))

    def _fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"%{stem}{self._count}"

    def emit(self, type: Type, instruction: str) -> Value:
        """Append any instruction, given as text, whose result has `type`."""
        if self.block.terminated:
            self.block = self.new_block("dead")
        name = self._fresh()
        self.block.lines.append(instruction if type is VOID else f"{name} = {instruction}")
        return Value(type, name, self)

    def const(self, type: Type, number: int | float) -> Value:
        return const(type, number, self)

    def _pair(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        if isinstance(a, Value):
            b = a.like(b)
        else:
            assert isinstance(b, Value), "two Python numbers have no type"
            a = b.like(a)
        assert a.type is b.type, f"{a} and {b} differ in type"
        return a, b

    def op(self, opcode: str, a: Operand, b: Operand) -> Value:
        """A binary instruction. Flags follow the opcode: "add nsw", "fadd reassoc contract"."""
        a, b = self._pair(a, b)
        return self.emit(a.type, f"{opcode} {a}, {b.text}")

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        a, b = self._pair(a, b)
        opcode = "fcmp" if a.type.is_float else "icmp"
        return self.emit(I1.with_lanes(a.type.lanes), f"{opcode} {predicate} {a}, {b.text}")

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        then, otherwise = self._pair(then, otherwise)
        return self.emit(then.type, f"select {condition}, {then}, {otherwise}")

    def bitcast(self, value: Value, to: Type) -> Value:
        """The same bits as a whole, where `Value.cast` goes lane by lane."""
        return value if value.type is to else self.emit(to, f"bitcast {value} to {to}")

    def extract(self, vector: Value, lane: Value | int) -> Value:
        if vector.type.lanes == 1:
            return vector
        return self.emit(vector.type.scalar, f"extractelement {vector}, {_index(lane)}")

    def insert(self, vector: Value, scalar: Value, lane: Value | int) -> Value:
        if vector.type.lanes == 1:
            return scalar
        return self.emit(vector.type, f"insertelement {vector}, {scalar}, {_index(lane)}")

    def poison(self, type: Type) -> Value:
        return Value(type, "poison", self)

    def shuffle(self, a: Value, lanes: Sequence[int], b: Value | None = None) -> Value:
        """Pick `lanes` from the vectors `a` and `b` laid end to end. Lane -1 is left undefined."""
        mask = ", ".join(f"i32 {lane if lane >= 0 else 'poison'}" for lane in lanes)
        text = f"shufflevector {a}, {b or self.poison(a.type)}, <{len(lanes)} x i32> <{mask}>"
        picked = self.emit(a.type.with_lanes(len(lanes)), text)
        if len(lanes) > 1:
            return picked
        return self.emit(picked.type, f"extractelement <1 x {picked.type}> {picked.text}, i32 0")

    def splat(self, scalar: Value, lanes: int) -> Value:
        if lanes == 1:
            return scalar
        if scalar.is_constant:
            return Value(scalar.type.with_lanes(lanes), f"splat ({scalar})", self)
        return self.shuffle(self.insert(self.poison(scalar.type.with_lanes(lanes)), scalar, 0), [0] * lanes)

    def alloca(self, type: Type, count: int = 1, align: int | None = None) -> Value:
        """Stack space for the whole call, wherever the current block is."""
        name = self._fresh()
        self._allocas.lines.insert(-1, f"{name} = alloca {type}, i64 {count}{_suffix(align, '')}")
        return Value(PTR, name, self)

    def gep(self, element: Type, base: Value, *indices: Value | int, flags: str = "") -> Value:
        """The address of `base[indices...]`: a vector of addresses if any operand is a vector."""
        operands = [base, *map(_index, indices)]
        result = PTR.with_lanes(max(operand.type.lanes for operand in operands))
        return self.emit(result, f"getelementptr {flags} {element}, {', '.join(map(str, operands))}")

    def load(self, type: Type, address: Value, align: int | None = None, metadata: str = "") -> Value:
        """Without `align`, the type's own is assumed. `metadata` reads like "!noalias !3"."""
        return self.emit(type, f"load {type}, {address}{_suffix(align, metadata)}")

    def store(self, value: Value, address: Value, align: int | None = None, metadata: str = "") -> None:
        self.emit(VOID, f"store {value}, {address}{_suffix(align, metadata)}")

    def call(self, callee: Symbol, *args: Operand, flags: str = "", attributes: str = "") -> Value:
        """`flags` are fast-math flags. To call a pointer, wrap its text in a `Symbol`."""
        texts = (
            str(arg if isinstance(arg, Value) else const(callee.param_types[i], arg))
            for i, arg in enumerate(args)
        )
        call = f"call {flags} {callee.call_type} {callee.text}({', '.join(texts)}) {attributes}"
        return self.emit(callee.result, call.rstrip())

    def intrinsic(
        self, name: str, result: Type, *args: Value, overloads: Sequence[Type] | None = None, flags: str = ""
    ) -> Value:
        """Call `llvm.<name>`, mangled with `overloads`, or else with the result's type."""
        mangling = (type.mangled for type in ([result] if overloads is None else overloads))
        callee = self.module.declare(".".join(("llvm", name, *mangling)), result, [arg.type for arg in args])
        return self.call(callee, *args, flags=flags)

    def new_block(self, stem: str = "b") -> Block:
        self._blocks.append(Block(self._fresh(stem)))
        return self._blocks[-1]

    def phi(self, type: Type, *incoming: tuple[Operand, Block]) -> Phi:
        """A phi at the top of the current block. `Phi.add` gives it more edges."""
        phi = Phi(type, self._fresh(), self)
        for value, source in incoming:
            phi.add(value, source)
        self.block.phis.append(phi)
        return phi

    def terminate(self, instruction: str) -> None:
        """End the current block. A block that is never ended is `unreachable`."""
        self.emit(VOID, instruction)
        self.block.terminated = True

    def ret(self, value: Operand | None = None) -> None:
        if isinstance(value, int | float):
            value = const(self.symbol.result, value)
        self.terminate(f"ret {value or 'void'}")

    def branch(self, target: Block, metadata: str = "") -> None:
        self.terminate(f"br label {target.label}{_suffix(None, metadata)}")

    def branch_if(
        self, condition: Value, then: Block, otherwise: Block, likely: bool | None = None, metadata: str = ""
    ) -> None:
        suffix = _suffix(None, metadata)
        if likely is not None:
            weights = "i32 2000, i32 1" if likely else "i32 1, i32 2000"
            suffix += ", !prof " + self.module.metadata(f'!"branch_weights", {weights}')
        self.terminate(f"br {condition}, label {then.label}, label {otherwise.label}{suffix}")

    @contextmanager
    def if_(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        then, after = self.new_block("then"), self.new_block("endif")
        self.branch_if(condition, then, after, likely)
        self.block = then
        yield
        self.branch(after)
        self.block = after

    def if_else(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None],
        likely: bool | None = None,
    ) -> list[Value]:
        """Emit both arms, and merge the values that they return."""
        starts, after = (self.new_block("then"), self.new_block("else")), self.new_block("endif")
        self.branch_if(condition, *starts, likely)
        arms = []
        for start, arm in zip(starts, (then, otherwise), strict=True):
            self.block = start
            values = arm() or ()
            self.branch(after)
            arms.append([(value, self.block) for value in values])
        self.block = after
        return [self.phi(a[0].type, a, b) for a, b in zip(*arms, strict=True)]

    @contextmanager
    def loop(self, begin: Operand, end: Operand, step: int = 1, metadata: str = "") -> Iterator[Value]:
        """Run the body for each index of `range(begin, end, step)`, which must not overflow.

        The index is an i64 if both bounds are Python numbers. `metadata` is from `Module.loop_hint`.
        """
        if not isinstance(begin, Value) and not isinstance(end, Value):
            begin = self.const(I64, begin)
        begin, end = self._pair(begin, end)
        head, body, after = self.new_block("loop"), self.new_block("body"), self.new_block("endloop")
        self.branch(head)
        before, self.block = self.block, head
        index = self.phi(begin.type, (begin, before))
        self.branch_if(index < end if step > 0 else index > end, body, after)
        self.block = body
        yield index
        following = self.op("add nsw", index, step)
        self.branch(head, metadata)
        index.add(following, self.block)
        self.block = after

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[Block]:
        """Run the body while `condition` holds. Branching to the yielded block leaves the loop."""
        head, body, after = self.new_block("while"), self.new_block("body"), self.new_block("endwhile")
        self.branch(head)
        self.block = head
        self.branch_if(condition(), body, after)
        self.block = body
        yield after
        self.branch(head)
        self.block = after


def _index(index: Value | int) -> Value:
    """A constant index is an i32 where it fits, as the fields of a struct require."""
    return index if isinstance(index, Value) else const(I32 if abs(index) < 1 << 31 else I64, index)


def _suffix(align: int | None, metadata: str) -> str:
    return (f", align {align}" if align else "") + (f", {metadata}" if metadata else "")


class Module:
    """Functions, globals and metadata. `str` gives the IR. Names may be any text.

    `attributes` go on every function that is defined, and `header` holds lines such as the triple's.
    """

    def __init__(self, attributes: str = "nounwind", header: str = "") -> None:
        self._attributes = attributes
        self._parts: list[str | Function] = [header]
        self._symbols: dict[str, Symbol] = {}
        self._constants: dict[str, Value] = {}
        self._metadata: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(map(str, self._parts)) + "\n"

    def __contains__(self, function_name: str) -> bool:
        return function_name in self._symbols

    def add(self, text: str) -> None:
        """Add any top-level line."""
        self._parts.append(text)

    def declare(
        self, name: str, result: Type, params: Sequence[Type], attributes: str = "", variadic: bool = False
    ) -> Symbol:
        """An external function, declared once. Each call may see it with a signature of its own."""
        symbol = Symbol("@" + quote(name), result, params, variadic)
        if self._symbols.setdefault(name, symbol) is symbol:
            self.add(f"declare {result} {symbol.text}({symbol.signature(variadic)}) {attributes}")
        return symbol

    def define(
        self,
        name: str,
        result: Type,
        params: Sequence[Type],
        linkage: str = "",
        attributes: str = "",
        param_attributes: Sequence[str] | None = None,
    ) -> Function:
        assert name not in self._symbols, f"{name} exists already"
        symbol = self._symbols[name] = Symbol("@" + quote(name), result, params)
        notes = param_attributes or [""] * len(params)
        formals = ", ".join(f"{type} {notes[i]} %a{i}" for i, type in enumerate(params))
        header = f"define {linkage} {result} {symbol.text}({formals}) {attributes} {self._attributes}"
        function = Function(self, symbol, header)
        self._parts.append(function)
        return function

    def helper(
        self,
        name: str,
        result: Type,
        params: Sequence[Type],
        body: Callable[[Function], None],
        attributes: str = "",
    ) -> Symbol:
        """An internal function, which `body` fills in the first time that it is asked for."""
        if name not in self._symbols:
            body(self.define(name, result, params, "internal", attributes))
        return self._symbols[name]

    def variable(
        self, name: str, initial: Value, linkage: str = "internal", align: int | None = None
    ) -> Value:
        """The address of a new mutable global."""
        self.add(f"@{quote(name)} = {linkage} global {initial}{_suffix(align, '')}")
        return Value(PTR, "@" + quote(name))

    def constant(self, value: Value, align: int | None = None) -> Value:
        """The address of read-only data. Equal data is stored once."""
        text = f"{value}{_suffix(align, '')}"
        if text not in self._constants:
            address = self._constants[text] = Value(PTR, f"@.constant.{len(self._constants)}")
            self.add(f"{address.text} = private unnamed_addr constant {text}")
        return self._constants[text]

    def string(self, data: str | bytes, align: int | None = None) -> Value:
        """The address of bytes, or of text in UTF-8, with a zero byte after them."""
        raw = (data.encode(errors="surrogatepass") if isinstance(data, str) else data) + b"\0"
        return self.constant(Value(array_type(I8, len(raw)), "c" + quote(raw)), align)

    def loop_hint(self, name: str) -> str:
        """The metadata of one loop, for a hint such as "unroll.disable"."""
        return "!llvm.loop " + self.metadata(self.metadata(f'!"llvm.loop.{name}"'), distinct=True)

    def metadata(self, operands: str, distinct: bool = False) -> str:
        """The name, like "!3", of a node. A distinct one (a loop, a scope) starts with itself."""
        if not distinct and operands in self._metadata:
            return self._metadata[operands]
        name = f"!{len(self._metadata)}"
        if distinct:
            operands = f"{name}, {operands}" if operands else name
        self._metadata[operands] = name
        self.add(f"{name} = {'distinct ' * distinct}!{{{operands}}}")
        return name
