"""Finds which row of a tensor a pointer was aimed at, so that a write can be held to that row.

vLLM's runner keeps a row for each request and reaches it as `base + index * stride + column`.
An argument is taken for a stride by its name, and counts if it equals the tensor's row stride.
"""

from dataclasses import replace

from .mlir import Operation
from .shapes import as_i64
from .writer import Index, Value, Writer, constant

_CASTS = ("arith.extsi", "arith.extui", "arith.trunci")


def names_stride(argument: str) -> bool:
    return "stride" in argument.lower()


def follow(w: Writer, op: Operation, operands: list[Value], result: Value) -> Value:
    """Carries what is known of the operands' strides over to the result."""
    if op.name in _CASTS:
        return replace(result, is_stride=operands[0].is_stride, products=operands[0].products)
    if op.name in ("tt.addptr", "tt.load"):  # a stride may come from a table of strides
        return replace(result, is_stride=operands[0].is_stride)
    if op.name == "arith.muli":
        a, b = operands
        if a.is_stride != b.is_stride:
            return replace(result, products=((b, a) if a.is_stride else (a, b),))
    if op.name == "arith.addi":
        return replace(result, products=products(operands[0]) + products(operands[1]))
    if op.name == "arith.subi":
        negated = tuple((_negated(w, factor), stride) for factor, stride in products(operands[1]))
        return replace(result, products=products(operands[0]) + negated)
    return result


def products(offset: Value) -> tuple[tuple[Value, Value], ...]:
    return ((constant(offset.type, "1"), offset),) if offset.is_stride else offset.products


def aim(
    w: Writer, offset: Value, index: Index, size: int, row_bytes: str, row: str, own: str
) -> str:
    """The start of a pointer's row once `offset` is added. `own` is the row that it is in now."""
    for factor, stride in products(offset):
        step = w.let(f"mul i64 {as_i64(w, stride, index)}, {size}")
        moved = w.let(f"mul i64 {as_i64(w, factor, index)}, {step}")
        before = w.select(w.let(f"icmp eq i64 {row}, 0"), "i64", own, row)
        is_row_stride = w.let(f"icmp eq i64 {step}, {row_bytes}")
        row = w.select(is_row_stride, "i64", w.let(f"add i64 {before}, {moved}"), row)
    return row


def _negated(w: Writer, value: Value) -> Value:
    return w.map(value.type, lambda x: w.let(f"sub i{value.type.bits} 0, {x}"), value)
