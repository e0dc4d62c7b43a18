"""Translates a whole kernel: its arguments, its control flow and its calls."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

from . import abi, arithmetic, floats, library, memory, mlir, reductions, rows, shapes
from .mlir import Block, Operation, Type
from .runtime import RUNTIME
from .writer import Buffer, Handler, Value, Writer, constant

# A recipe is computed once and stored if it is longer than this and would be repeated.
_MAX_REPEATED_COST = 16
# And in any case if it is longer than this, which bounds the translator's recursion.
_MAX_COST = 100


def _program_id(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    return [constant(op.type, w.let(f"trunc i64 %{'xyz'[op.number('axis')]} to i32"))]


def _grid_size(w: Writer, op: Operation, operands: list[Value]) -> list[Value]:
    size = memory.word(w, "%words", abi.header_word(f"grid_{'xyz'[op.number('axis')]}"))
    return [constant(op.type, w.let(f"trunc i64 {size} to i32"))]


_NO_EFFECT = ("gpu.barrier", "ttg.barrier", "llvm.intr.assume", "tt.print")
_HANDLERS: dict[str, Handler] = {
    **arithmetic.HANDLERS,
    **library.HANDLERS,
    **memory.HANDLERS,
    **reductions.HANDLERS,
    **shapes.HANDLERS,
    **{name: lambda w, op, operands: [] for name in _NO_EFFECT},
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _grid_size,
}


@dataclass(frozen=True)
class Translation:
    llvm: str
    sites: list[tuple[str, str]]  # for each check: load, store and so on, and the source line
    uses_addresses: bool  # whether it makes pointers from numbers


def translate(text: str, kernel: str, argument_names: list[str]) -> Translation:
    functions = mlir.parse(text)
    translator = _Translator(functions)
    w, entry = translator.writer, functions[kernel]
    types = list(entry.blocks[0].arguments.values())
    translator.call(entry, _arguments(w, types, argument_names), [])
    header = "define internal i32 @program(ptr %words, i64 %x, i64 %y, i64 %z) noinline {"
    lines = [RUNTIME, *w.globals, header, *w.entry, *w.body, "ret i32 0", "}"]
    return Translation("\n".join(lines), w.sites, '"tt.int_to_ptr"' in text)


def _arguments(w: Writer, types: list[Type], names: list[str]) -> list[Value]:
    values, numbers = [], itertools.count(len(abi.Header._fields))
    tensors = itertools.count(0, len(abi.Region._fields))
    first_region = len(abi.Header._fields) + sum(not type_.is_pointer for type_ in types)
    w.emit(f"%regions = getelementptr i64, ptr %words, i64 {first_region}")
    for type_, name in zip(types, names, strict=True):
        if type_.is_pointer:
            region = w.let(f"getelementptr i64, ptr %regions, i64 {next(tensors)}")
            element = memory.pointer(w, memory.word(w, region, abi.region_word("origin")), region)
        elif type_.is_float:
            double = memory.word(w, "%words", next(numbers), "double")
            element = floats.convert(w, Type("f64"), type_, double)
        else:
            element = memory.word(w, "%words", next(numbers))
            if type_.bits < 64:
                element = w.let(f"trunc i64 {element} to i{type_.bits}")
        values.append(replace(constant(type_, element), is_stride=rows.names_stride(name)))
    return values


@dataclass(frozen=True)
class _Target:
    """A place to jump to, and where a jump leaves the values that it passes."""

    label: str
    buffers: list[Buffer]


class _Translator:
    def __init__(self, functions: dict[str, Operation]) -> None:
        self.writer = Writer(self._run_region)
        self._functions = functions
        self._values: dict[str, Value] = {}
        self._uses: Counter[str] = Counter()

    def call(self, function: Operation, arguments: list[Value], results: list[Type]) -> list[Value]:
        """Writes the function in place. Triton has no recursion."""
        w, outer = self.writer, (self._values, self._uses)
        self._values, self._uses = {}, _count_uses(function.blocks)
        first, *others = _in_order(function.blocks)
        targets = {block.label: self._target(list(block.arguments.values())) for block in others}
        targets["return"] = end = self._target(results)
        self._leave(self._run(first, arguments), targets)
        for block in others:
            w.begin(targets[block.label].label)
            # Copied, because a jump back may fill one buffer from the old contents of another.
            passed = [w.evaluate(w.contents(buffer)) for buffer in targets[block.label].buffers]
            self._leave(self._run(block, passed), targets)
        w.begin(end.label)
        self._values, self._uses = outer
        return [w.contents(buffer) for buffer in end.buffers]

    def _run_region(self, op: Operation, arguments: list[Value]) -> list[Value]:
        return self._operands(self._run(op.blocks[0], arguments))

    def _run(self, block: Block, arguments: list[Value]) -> Operation:
        """Writes all but the block's last operation, and returns that."""
        self._values.update(zip(block.arguments, arguments, strict=True))
        for op in block.operations[:-1]:
            operands = self._operands(op)
            for name, value in zip(op.results, self._apply(op, operands), strict=True):
                value = rows.follow(self.writer, op, operands, value)
                self._values[name] = self._evaluate_if_worthwhile(value, self._uses[name])
        return block.operations[-1]

    def _apply(self, op: Operation, operands: list[Value]) -> list[Value]:
        if op.name == "tt.call":
            return self.call(self._functions[op.text("callee")], operands, [*op.results.values()])
        if op.name not in _HANDLERS:
            raise op.unsupported(f"the Triton operation {op.name}")
        return _HANDLERS[op.name](self.writer, op, operands)

    def _evaluate_if_worthwhile(self, value: Value, uses: int) -> Value:
        repeated = uses > 1 and not value.type.is_pointer
        if not value.type.shape or value.cost > (_MAX_REPEATED_COST if repeated else _MAX_COST):
            return self.writer.evaluate(value)
        return value

    def _leave(self, op: Operation, targets: dict[str, _Target]) -> None:
        operands = self._operands(op)
        if op.name == "tt.return":
            self._jump(targets["return"], operands)
        elif op.name == "cf.br":
            self._jump(targets[op.successors[0]], operands)
        elif op.name == "cf.cond_br":
            w, split = self.writer, 1 + op.numbers("operandSegmentSizes")[1]
            yes, no = w.name(), w.name()
            w.emit(f"br i1 {w.at(operands[0])}, label {yes}, label {no}")
            w.begin(yes)
            self._jump(targets[op.successors[0]], operands[1:split])
            w.begin(no)
            self._jump(targets[op.successors[1]], operands[split:])
        else:
            raise op.unsupported(f"the Triton operation {op.name}")

    def _jump(self, target: _Target, values: list[Value]) -> None:
        for buffer, value in zip(target.buffers, values, strict=True):
            self.writer.fill(buffer, value)
        self.writer.emit(f"br label {target.label}")

    def _target(self, types: list[Type]) -> _Target:
        return _Target(self.writer.name(), [self.writer.buffer(type_) for type_ in types])

    def _operands(self, op: Operation) -> list[Value]:
        return [self._values[name] for name in op.operands]


def _count_uses(blocks: list[Block]) -> Counter[str]:
    uses: Counter[str] = Counter()
    for block in blocks:
        for op in block.operations:
            # A broadcast uses each element many times.
            uses.update(op.operands * (2 if op.name == "tt.broadcast" else 1))
    return uses


def _in_order(blocks: list[Block]) -> list[Block]:
    """Each block comes after one that jumps to it, and so after all whose values it can use."""
    by_label = {block.label: block for block in blocks}
    order = [by_label.pop(blocks[0].label)]
    for block in order:
        order += [by_label.pop(to) for to in block.operations[-1].successors if to in by_label]
    return order
