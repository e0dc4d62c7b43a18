"""What the model means to say, decided from the prompt before the first token."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from itertools import accumulate
from random import Random
from typing import Any

from . import harmony
from .instance import instance_of
from .prose import WORDS, sentence
from .request import Grammar
from .tools import CODE_INTERPRETER, Tool, listed_tools, write_call

MAX_REPEATS = 200
# How much of the prompt's end tells whose turn it is, and after what.
_TAIL = 120
_REPEAT = re.compile(
    r"""\b(?:repeat|echo|say|(?:reply|respond|answer)\ with)\b
    (?: (?P<wording>[^:\n.?!"]{0,80}) :\s* ["'`]?
      | \ (?:only\ |exactly\ )?(?:the|this)\ (?:word|code|marker)\ ["'`]? )
    (?P<word>[^\s"'`]{1,400}?) (?=[.,!?]?(?:[\s"'`]|<\||</s>|<end_of|$))
    (?:["'`]?\ (?P<times>[0-9]{1,6})\ times)?""",
    re.IGNORECASE | re.VERBOSE,
)
_TIMES = re.compile(r"([0-9]{1,6}) times")
_ASSISTANT_TURN = re.compile(r"(?:assistant|model|\[/INST\])\S{0,20}\s*$", re.IGNORECASE)
_TOOL_RESULT = re.compile(r"</tool_response>.{0,80}$", re.DOTALL)


@dataclass(frozen=True)
class Script:
    """Text to write, the offsets that no token may cross, and whether the answer ends with it."""

    text: bytes
    breaks: tuple[int, ...]
    final: bool

    def next_piece(self, written: bytes) -> bytes:
        """What follows `written`; nothing once the output has finished or left the script."""
        if len(written) >= len(self.text) or not self.text.startswith(written):
            return b""
        return self.text[len(written) : next(at for at in self.breaks if at > len(written))]


def plan(prompt: str, grammar: Grammar | None, rng: Random, *, reasons: bool) -> Script:
    if harmony.is_its_turn(prompt):
        thought = harmony.thought(rng)
        if call := harmony.python_call(prompt, rng):
            return _script(thought + call, final=True)
        thought += harmony.final_opening()
        # Or it would go on to call the tool in Hermes form.
        prompt = prompt.replace(CODE_INTERPRETER.name, "")
    else:
        thought = _thought(prompt[-_TAIL:], rng) if reasons else []
    try:
        answer = _answer(prompt, grammar, rng)
    except RecursionError:  # A schema's constant can nest deeper than `json` writes.
        answer = []
    # In a chat, the first word has no space before it.
    opens_turn = grammar is None and (thought or _ASSISTANT_TURN.search(prompt[-_TAIL:]))
    opening = [rng.choice(WORDS).capitalize()] if opens_turn else []
    return _script(thought + (answer or opening), final=bool(answer))


def _script(texts: list[str], *, final: bool) -> Script:
    pieces = [text.encode(errors="replace") for text in texts]
    return Script(b"".join(pieces), tuple(accumulate(map(len, pieces))), final)


def _thought(prompt_end: str, rng: Random) -> list[str]:
    rest = [sentence(rng, rng.randint(3, 12)), "\n", "</think>"]
    if prompt_end.rstrip().endswith("<think>"):
        return rest
    return ["<think>", "\n", *rest] if _ASSISTANT_TURN.search(prompt_end) else []


def _answer(prompt: str, grammar: Grammar | None, rng: Random) -> list[str]:
    """The whole answer, or nothing when it is to be made up token by token."""
    if grammar is None:
        return _optional_calls(prompt, rng, constrained=False) or _repetition(prompt)
    if grammar.schema is not None:
        return [json.dumps(instance_of(grammar.schema, rng), ensure_ascii=False)]
    tag = grammar.structural_tag
    form = tag.get("format") if isinstance(tag, dict) else None
    if not isinstance(form, dict):
        return []
    if form.get("type") == "triggered_tags" and not form.get("at_least_one"):
        calls = _optional_calls(prompt, rng, constrained=True)
        return calls or _repetition(prompt) or [sentence(rng, rng.randint(5, 25))]
    return _forced_calls(prompt, form, rng)


def _optional_calls(prompt: str, rng: Random, *, constrained: bool) -> list[str]:
    tools = listed_tools(prompt)
    # vLLM lists no built-in tool in the prompt, so this one has to be asked for by name.
    if CODE_INTERPRETER.name in prompt and not tools:
        tools = [CODE_INTERPRETER]
    eagerness = 0.2 if _TOOL_RESULT.search(prompt[-_TAIL:]) else 0.85
    if not tools or rng.random() >= eagerness:
        return []
    lead = [sentence(rng, rng.randint(2, 6)), "\n"] if rng.random() < 0.25 else []
    return lead + _calls(tools, _how_many(rng), "\n", rng, constrained=constrained)


def _forced_calls(prompt: str, form: dict[str, Any], rng: Random) -> list[str]:
    tags = form.get("tags")
    openings = str([tag.get("begin") for tag in tags or () if isinstance(tag, dict)])
    tools = [tool for tool in listed_tools(prompt) if f'"name": "{tool.name}"' in openings]
    count = 1 if form.get("stop_after_first") else _how_many(rng)
    return _calls(tools, count, "", rng, constrained=True) if tools else []


def _how_many(rng: Random) -> int:
    return rng.choices((1, 2, 3), (75, 20, 5))[0]


def _calls(tools: list[Tool], count: int, gap: str, rng: Random, *, constrained: bool) -> list[str]:
    pieces: list[str] = []
    for _ in range(count):
        pieces += [gap, *write_call(rng.choice(tools), rng, constrained=constrained)]
    return pieces[1:]


def _repetition(prompt: str) -> list[str]:
    orders = list(_REPEAT.finditer(prompt))
    if not orders:
        return []
    order = orders[-1]
    counts = [order["times"]] if order["times"] else _TIMES.findall(order["wording"] or "")
    times = min(int(counts[0]), MAX_REPEATS) if counts else 1
    return [" ".join([order["word"]] * max(times, 1))]
