"""Writes the LLVM function for one program of a kernel.

A Triton tensor is not stored unless it has to be. It is a `Value`: a recipe that writes the code
for the element at any index. A chain of elementwise operations thus becomes one loop, in the
load, store or reduction that uses its result.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .mlir import Operation, Type

Index = tuple[str, ...]
Shape = tuple[int, ...]

# An address, the `Region` that it was derived from, and the start of the row that it chose (or 0).
POINTER = "{i64, ptr, i64}"
_VECTOR_LANES = 8


@dataclass(frozen=True, eq=False)
class Value:
    type: Type
    element: Callable[[Index], str]
    cost: int = 0  # operations in the recipe
    # For the row check: whether it is a stride, and which (index, stride) products it is a sum of.
    is_stride: bool = False
    products: tuple[tuple[Value, Value], ...] = ()


@dataclass(frozen=True)
class Buffer:
    type: Type
    name: str


Handler = Callable[["Writer", Operation, list[Value]], list[Value]]


def llvm_type(type_: Type) -> str:
    """Floats of under 32 bits are carried as their bits, and widened for arithmetic."""
    if type_.is_pointer:
        return POINTER
    return {"f32": "float", "f64": "double"}.get(type_.element, f"i{type_.bits}")


def constant(type_: Type, text: str) -> Value:
    return Value(type_, lambda index: text)


def zero(type_: Type) -> Value:
    return constant(
        type_, "{i64 0, ptr @nowhere, i64 0}" if type_.is_pointer else "zeroinitializer"
    )


class Writer:
    def __init__(self, run_region: Callable[[Operation, list[Value]], list[Value]]) -> None:
        self.run_region = run_region
        self.globals: dict[str, None] = {}
        self.entry: list[str] = []
        self.body: list[str] = []
        self.sites: list[tuple[str, str]] = []  # what each check guards, and its source line
        self._numbers = itertools.count()
        self._known: dict[Hashable, str] = {}  # elements that the innermost loop has computed

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def emit(self, instruction: str) -> None:
        self.body.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.name()
        self.body.append(f"{name} = {instruction}")
        return name

    def begin(self, label: str) -> None:
        self.body.append(f"{label[1:]}:")

    def call(self, result: str, function: str, *arguments: str) -> str:
        """Calls an intrinsic or a function of libm. Each argument is its type and its name."""
        types = ", ".join(argument.split()[0] for argument in arguments)
        self.globals[f"declare {result} @{function}({types}) nounwind memory(none)"] = None
        return self.let(f"call {result} @{function}({', '.join(arguments)})")

    def select(self, condition: str, type_: str, yes: str, no: str) -> str:
        return self.let(f"select i1 {condition}, {type_} {yes}, {type_} {no}")

    def at(self, value: Value, index: Index = ()) -> str:
        if not value.type.shape:
            return value.element(())
        if (value, index) not in self._known:
            self._known[value, index] = value.element(index)
        return self._known[value, index]

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self.name(), self.name()
        self.emit(f"br i1 {condition}, label {inside}, label {after}")
        self.begin(inside)
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer
        self.emit(f"br label {after}")
        self.begin(after)

    @contextmanager
    def loop(self, count: int | str) -> Iterator[str]:
        """Runs its body `count` times, which is at least once."""
        outer, self._known = self._known, {}
        if count == 1:
            yield "0"
        else:
            before, body, latch, after, counter, following = (self.name() for _ in range(6))
            self.emit(f"br label {before}")
            self.begin(before)
            self.emit(f"br label {body}")
            self.begin(body)
            self.emit(f"{counter} = phi i64 [0, {before}], [{following}, {latch}]")
            yield counter
            self.emit(f"br label {latch}")
            self.begin(latch)
            self.emit(f"{following} = add nuw nsw i64 {counter}, 1")
            more = self.let(f"icmp ult i64 {following}, {count}")
            self.emit(f"br i1 {more}, label {body}, label {after}")
            self.begin(after)
        self._known = outer

    @contextmanager
    def each(self, shape: Shape) -> Iterator[Index]:
        """Visits every index. A long last axis gets a loop of its own, which LLVM vectorizes."""
        if len(shape) > 1 and shape[-1] >= _VECTOR_LANES:
            with self.loop(math.prod(shape[:-1])) as outer:
                leading = self.unflatten(outer, shape[:-1])
                with self.loop(shape[-1]) as last:
                    yield (*leading, last)
        else:
            with self.loop(math.prod(shape)) as position:
                yield self.unflatten(position, shape)

    def unflatten(self, position: str, shape: Shape) -> Index:
        index, step = [], math.prod(shape)
        for size in shape:
            step //= size
            part = position if step == 1 else self.let(f"udiv i64 {position}, {step}")
            if size * step < math.prod(shape):
                part = self.let(f"urem i64 {part}, {size}")
            index.append(part if size > 1 else "0")
        self._known[shape, tuple(index)] = position
        return tuple(index)

    def flatten(self, index: Index, shape: Shape) -> str:
        if (shape, index) not in self._known:
            position = index[0] if index else "0"
            for part, size in zip(index[1:], shape[1:], strict=True):
                position = self.let(f"mul nuw nsw i64 {position}, {size}")
                position = self.let(f"add nuw nsw i64 {position}, {part}")
            return position
        return self._known[shape, index]

    def buffer(self, type_: Type) -> Buffer:
        """Room for a tensor. It is static, because a large kernel would overflow the stack."""
        name = self.name()
        if type_.shape:
            name = f"@{name[1:]}"
            array = f"[{type_.count} x {_stored(type_)}]"
            self.globals[f"{name} = internal global {array} zeroinitializer, align 64"] = None
        else:
            self.entry.append(f"{name} = alloca {_stored(type_)}")
        return Buffer(type_, name)

    def read(self, buffer: Buffer, index: Index) -> str:
        element = self.let(f"load {_stored(buffer.type)}, ptr {self._address(buffer, index)}")
        if llvm_type(buffer.type) == "i1":
            return self.let(f"trunc i8 {element} to i1")
        return element

    def write(self, buffer: Buffer, index: Index, element: str) -> None:
        if llvm_type(buffer.type) == "i1":
            element = self.let(f"zext i1 {element} to i8")
        self.emit(f"store {_stored(buffer.type)} {element}, ptr {self._address(buffer, index)}")

    def _address(self, buffer: Buffer, index: Index) -> str:
        if not index:
            return buffer.name
        position = self.flatten(index, buffer.type.shape)
        stored = _stored(buffer.type)
        return self.let(f"getelementptr inbounds {stored}, ptr {buffer.name}, i64 {position}")

    def contents(self, buffer: Buffer) -> Value:
        if not buffer.type.shape:
            return constant(buffer.type, self.read(buffer, ()))
        return Value(buffer.type, lambda index: self.read(buffer, index), cost=1)

    def fill(self, buffer: Buffer, value: Value) -> Buffer:
        with self.each(value.type.shape) as index:
            self.write(buffer, index, self.at(value, index))
        return buffer

    def copy(self, value: Value) -> Buffer:
        return self.fill(self.buffer(value.type), value)

    def evaluate(self, value: Value) -> Value:
        """Computes the value here and now, so that its uses only read it."""
        if not value.type.shape:
            return replace(value, element=constant(value.type, value.element(())).element, cost=0)
        return replace(value, element=self.contents(self.copy(value)).element, cost=1)

    def map(self, type_: Type, function: Callable[..., str], *operands: Value) -> Value:
        def element(index: Index) -> str:
            return function(*(self.at(operand, index) for operand in operands))

        return Value(type_, element, cost=1 + sum(operand.cost for operand in operands))

    def view(self, value: Value, shape: Shape, source: Callable[[Index], Index]) -> Value:
        """The same elements in another shape. `source` gives the old index for a new one."""
        return Value(
            value.type.shaped(shape),
            lambda index: self.at(value, source(index)),
            value.cost + 1,
            value.is_stride,
            tuple(
                (self.view(factor, shape, source), self.view(stride, shape, source))
                for factor, stride in value.products
            ),
        )


def _stored(type_: Type) -> str:
    # LLVM does not vectorize a loop over an array of i1.
    return "i8" if llvm_type(type_) == "i1" else llvm_type(type_)
