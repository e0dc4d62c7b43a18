"""The mock's language model: what it has to say is a function of the request."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from secrets import token_hex

from chaos.mock.bodies import FunctionSpec
from chaos.mock.tokens import WORDS, SpelledToken, tokens

MAX_REPEATS = 1000
_REPEAT = re.compile(
    r"repeat (?:this|the|the following) word"
    r"(?:[^:\n]{0,60}: ?\s?(?P<after_colon>\S{1,200})| [\"']?(?P<inline>[\w-]{1,200})[^\n]{0,30})",
    re.IGNORECASE,
)
_TIMES = re.compile(r" ([0-9]{1,9}) times")


@dataclass
class PlannedCall:
    function: FunctionSpec
    arguments: str
    id: str = field(default_factory=lambda: f"chatcmpl-tool-{token_hex(8)}")


@dataclass
class PlannedAnswer:
    text: str = ""
    reasoning: str = ""
    calls: list[PlannedCall] = field(default_factory=list)
    constrained: bool = False


def prose(random: Random, least: int, most: int, words: Sequence[str] = WORDS) -> str:
    return "".join(random.choices(words, k=random.randint(least, most)))


def obey(prompt: str) -> str | None:
    """The answer to the prompt's last instruction to repeat a word, if it has one."""
    matches = list(_REPEAT.finditer(prompt))
    if not matches:
        return None
    match = matches[-1]
    word = match["inline"] or match["after_colon"].strip("\"'.") or "."
    times = _TIMES.search(match[0])
    return " ".join([word] * min(int(times[1]) if times else 1, MAX_REPEATS))


def go_on_copying(prompt: str) -> str | None:
    """The rest of an earlier line that begins as the prompt's last one does."""
    earlier, _, last = prompt.rpartition("\n")
    rest = earlier.partition(f"\n{last} ")[2].partition("\n")[0]
    return f" {rest}" if last and rest else None


def spell(answer: PlannedAnswer) -> Iterator[SpelledToken]:
    """Its tokens, with the markup that vLLM's reasoning and Hermes parsers would take out."""
    if answer.reasoning:
        yield SpelledToken("<think>", "", "markup")
        yield from tokens(answer.reasoning, "reasoning")
        yield SpelledToken("</think>", "", "markup")
    yield from tokens(answer.text)
    for index, call in enumerate(answer.calls):
        yield SpelledToken("<tool_call>", "", "markup")
        yield SpelledToken(f'{{"name": "{call.function.name}", "arguments": ', "", "call", index)
        yield from tokens(call.arguments, "arguments", index)
        yield SpelledToken("}", "", "markup")
        yield SpelledToken("</tool_call>", "", "markup")
