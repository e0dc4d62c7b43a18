"""Reads Triton's IR in MLIR's generic form, where every operation has the same syntax."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..errors import EmulatorLimitError

_STRING = r'"(?:[^"\\]|\\.)*"'
_NAME = r"%[\w.$-]+(?:#\d+)?"
_TYPE = re.compile(r"(?:tensor<((?:\d+x)*))?(!tt\.ptr<)?(bf16|[if]\d\w*)")
_OPERATION = re.compile(
    r'(?:(?P<result>%[\w.$-]+)(?::(?P<count>\d+))? = )?"(?P<name>[\w.]+)"'
    r"\((?P<operands>[^)]*)\)(?:\[(?P<successors>[^]]*)\])?(?P<rest>.*)"
)
_ATTRIBUTE = re.compile(rf"(\w+) = ((?:{_STRING}|<[^>]*>|[^,}}])*)")
_ARGUMENT = re.compile(rf"({_NAME}): (\S+)")


@dataclass(frozen=True)
class Type:
    element: str  # as MLIR spells it: i32, f32, bf16
    shape: tuple[int, ...] = ()
    is_pointer: bool = False

    @property
    def is_float(self) -> bool:
        return not self.is_pointer and self.element[0] != "i"

    @property
    def bits(self) -> int:
        """The width of an element, or of what it points to."""
        return int(re.findall(r"\d+", self.element)[0])

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def shaped(self, shape: tuple[int, ...]) -> Type:
        return Type(self.element, shape, self.is_pointer)


@dataclass
class Block:
    label: str
    arguments: dict[str, Type] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)


@dataclass
class Operation:
    name: str
    operands: list[str]
    results: dict[str, Type]
    attributes: dict[str, str]
    successors: list[str]
    blocks: list[Block]  # of its region: once control flow is lowered, none has two
    location: str  # file:line, and then a line for each caller

    @property
    def type(self) -> Type:
        return next(iter(self.results.values()))

    def number(self, attribute: str) -> int:
        return int(self.attributes[attribute].split(" : ")[0])

    def numbers(self, attribute: str) -> list[int]:
        return [int(n) for n in re.findall(r"\d+", self.attributes[attribute].split(":")[1])]

    def text(self, attribute: str) -> str:
        return self.attributes[attribute].lstrip("@").strip('"')

    def unsupported(self, what: str) -> EmulatorLimitError:
        return EmulatorLimitError(f"{what} at {self.location.splitlines()[0]}")


def parse(text: str) -> dict[str, Operation]:
    """The functions of a module, by name."""
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))
    lines = (line.strip() for line in text.splitlines() if line and not line.startswith("#"))
    module = _operation(next(lines), lines, aliases)
    return {function.text("sym_name"): function for function in module.blocks[0].operations}


def _operation(line: str, lines: Iterator[str], aliases: dict[str, str]) -> Operation:
    head = _OPERATION.fullmatch(line)
    if head is None:
        raise EmulatorLimitError(f"the Triton operation {line}")
    rest = head["rest"]
    blocks: list[Block] = []
    if rest.endswith("({"):
        while not (line := next(lines)).startswith("})"):
            if line.startswith("^"):
                arguments = {name: _type(type_) for name, type_ in _ARGUMENT.findall(line)}
                blocks.append(Block(re.findall(r"\^\w+", line)[0], arguments))
                continue
            blocks = blocks or [Block("^bb0")]
            blocks[-1].operations.append(_operation(line, lines, aliases))
        rest += line
    rest, _, location = rest.rpartition(" loc(")
    attributes, _, signature = rest.rpartition(" : (")
    names = [head["result"]] if head["result"] else []
    if head["count"]:
        names = [f"{head['result']}#{i}" for i in range(int(head["count"]))]
    types = signature.rpartition("-> ")[2].strip("()").split(", ")
    return Operation(
        name=head["name"],
        operands=re.findall(_NAME, head["operands"]),
        results={name: _type(type_) for name, type_ in zip(names, types, strict=False)},
        attributes=dict(_ATTRIBUTE.findall(attributes)),
        successors=re.findall(r"\^\w+", head["successors"] or ""),
        blocks=blocks,
        location="\n".join(_source_lines(location, aliases)) or "an unknown line",
    )


def _type(text: str) -> Type:
    match = _TYPE.match(text)
    if match is None:
        raise EmulatorLimitError(f"the Triton type {text}")
    shape = tuple(int(n) for n in re.findall(r"\d+", match[1] or ""))
    return Type(match[3], shape, is_pointer=bool(match[2]))


def _source_lines(location: str, aliases: dict[str, str]) -> Iterator[str]:
    for alias, path, line in re.findall(r'(#loc\d*)|"([^"]+)":(\d+):', location):
        if alias:
            yield from _source_lines(aliases[alias], aliases)
        else:
            yield f"{path.rpartition('-packages/')[2]}:{line}"
