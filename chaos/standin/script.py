"""What the model means to say, decided from the prompt before the first token."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from random import Random

from . import harmony, mistral
from .instance import instance_of
from .prose import WORDS, sentence
from .request import Grammar
from .tags import TagWriter
from .tools import CODE_INTERPRETER, OfferedTool, hermes_calls, listed_tools

MAX_REPEATS = 200
# How much of the prompt's end tells whose turn it is, and after what.
_TAIL = 120
_REPEAT = re.compile(
    r"""\b(?:repeat|echo|say|(?:reply|respond|answer)\ with)\b
    (?: (?P<wording>[^:\n.?!"]{0,80}) :\s* ["'`]?
      | \ (?:only\ |exactly\ )?(?:the|this)\ (?:word|code|marker)\ ["'`]? )
    (?P<word>[^\s"'`]{1,400}?) (?=[.,!?]?(?:[\s"'`]|<\||</s>|<end_of|\[/INST|$))
    (?:["'`]?\ (?P<times>[0-9]{1,6})\ times)?""",
    re.IGNORECASE | re.VERBOSE,
)
_TIMES = re.compile(r"([0-9]{1,6}) times")
_ASSISTANT_TURN = re.compile(r"(?:assistant|model|\[/INST|\[/TOOL_RESULTS)\S{0,20}\s*$", re.I)
_TOOL_RESULT = re.compile(r"(?:</tool_response>|\[/TOOL_RESULTS\]).{0,80}$", re.DOTALL)

TagMaker = Callable[[Sequence[OfferedTool]], object]


@dataclass(frozen=True)
class Markup:
    """How this server's parsers expect reasoning and calls to be written."""

    # The markers around the reasoning, if there is to be any.
    think: tuple[str, str] | None = None
    # Gives the structural tag of calls to some tools. Without it they are in Hermes form.
    tag_for: TagMaker | None = None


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


def plan(prompt: str, grammar: Grammar | None, rng: Random, markup: Markup) -> Script:
    try:
        if harmony.is_its_turn(prompt):
            return _in_harmony(prompt, grammar, rng)
        lark = mistral.read_lark(grammar.text) if grammar else None
        may_think = lark is None or lark.may_think
        thought = _thought(prompt[-_TAIL:], rng, markup.think) if may_think else []
        if lark:
            answer, final = _under_lark(prompt, lark, rng), True
        else:
            answer, final = _answer(prompt, grammar, rng, markup)
    except RecursionError:  # A schema's constant can nest deeper than `json` writes.
        return _script([], final=False)
    opens_turn = grammar is None and (thought or _ASSISTANT_TURN.search(prompt[-_TAIL:]))
    opening = _first_word(rng) if opens_turn else []
    return _script(thought + (answer or opening), final=final)


def _script(texts: list[str], *, final: bool) -> Script:
    pieces = [text.encode(errors="replace") for text in texts]
    return Script(b"".join(pieces), tuple(accumulate(map(len, pieces))), final)


def _first_word(rng: Random) -> list[str]:
    """In a chat, it has no space before it."""
    return [rng.choice(WORDS).capitalize()]


def _thought(prompt_end: str, rng: Random, markers: tuple[str, str] | None) -> list[str]:
    if markers is None:
        return []
    begin, end = markers
    rest = [sentence(rng, rng.randint(3, 12)), "\n", end]
    if prompt_end.rstrip().endswith(begin):
        return rest
    is_due = _ASSISTANT_TURN.search(prompt_end) and not prompt_end.rstrip().endswith(end)
    return [begin, "\n", *rest] if is_due else []


def _in_harmony(prompt: str, grammar: Grammar | None, rng: Random) -> Script:
    """Here the grammar covers the reasoning too."""
    if form := _format_of(grammar):
        oddness = partial(harmony.oddness, harmony.has_result(prompt))
        writer = TagWriter(harmony.listed_functions(prompt), rng, oddness=oddness)
        text, is_whole = writer.write(form)
        return _script([text, *harmony.ending_of(text)], final=is_whole)
    thought = harmony.thought(rng)
    if call := harmony.call(prompt, rng):
        return _script(thought + call, final=True)
    answer = _repetition(prompt)
    pieces = thought + harmony.final_opening() + (answer or _first_word(rng))
    return _script(pieces, final=bool(answer))


def _answer(
    prompt: str, grammar: Grammar | None, rng: Random, markup: Markup
) -> tuple[list[str], bool]:
    """How the answer starts, and whether that is all. The rest is made up token by token."""
    if grammar is None:
        pieces = _free_calls(prompt, rng, markup) or _repetition(prompt)
        return pieces, bool(pieces)
    if grammar.schema is not None:
        return _instance(grammar.schema, rng), True
    form = _format_of(grammar)
    if form is None:
        return [], False
    tools, lead = listed_tools(prompt), []
    if form.get("type") == "triggered_tags" and not form.get("at_least_one"):
        if not (tools and _wants_to_call(prompt, rng, is_bound=True)):
            return _text(prompt, rng), True
        lead = _lead(rng)
    text, is_whole = _writer(prompt, tools, rng).write(form)
    return [*lead, text], is_whole


def _free_calls(prompt: str, rng: Random, markup: Markup) -> list[str]:
    tools = listed_tools(prompt)
    # vLLM lists no built-in tool in the prompt, so this one has to be asked for by name.
    if CODE_INTERPRETER.name in prompt and not tools:
        tools = [CODE_INTERPRETER]
    if not (tools and _wants_to_call(prompt, rng)):
        return []
    if markup.tag_for is None:
        return _lead(rng) + hermes_calls(tools, rng)
    text, is_whole = _writer(prompt, tools, rng).write(markup.tag_for(tools))
    return [*_lead(rng), text] if is_whole else []


def _under_lark(prompt: str, lark: mistral.Lark, rng: Random) -> list[str]:
    if lark.schema is not None:
        return _instance(lark.schema, rng)
    tools = lark.allowed(listed_tools(prompt))
    wants_to = lark.may_call and _wants_to_call(prompt, rng, is_bound=True)
    if not (tools and (lark.must_call or wants_to)):
        return _text(prompt, rng)
    text, _ = _writer(prompt, tools, rng).write(mistral.tag_for(tools, lark.is_single))
    return [text] if lark.must_call else [*_lead(rng), text]


def _format_of(grammar: Grammar | None) -> dict[str, object] | None:
    tag = grammar.structural_tag if grammar else None
    form = tag.get("format") if isinstance(tag, dict) else None
    return form if isinstance(form, dict) else None


def _writer(prompt: str, tools: list[OfferedTool], rng: Random) -> TagWriter:
    return TagWriter(tools, rng, first_id=prompt.count("</tool_response>"))


def _wants_to_call(prompt: str, rng: Random, is_bound: bool = False) -> bool:
    """Under a grammar it never declines at first, since one request decides if `strict` is used."""
    eagerness = 1.0 if is_bound else 0.85
    return rng.random() < (0.2 if _TOOL_RESULT.search(prompt[-_TAIL:]) else eagerness)


def _lead(rng: Random) -> list[str]:
    return [sentence(rng, rng.randint(2, 6)), "\n"] if rng.random() < 0.25 else []


def _text(prompt: str, rng: Random) -> list[str]:
    return _repetition(prompt) or [sentence(rng, rng.randint(5, 25))]


def _instance(schema: object, rng: Random) -> list[str]:
    return [json.dumps(instance_of(schema, rng), ensure_ascii=False)]


def _repetition(prompt: str) -> list[str]:
    orders = list(_REPEAT.finditer(prompt))
    if not orders:
        return []
    order = orders[-1]
    counts = [order["times"]] if order["times"] else _TIMES.findall(order["wording"] or "")
    times = min(int(counts[0]), MAX_REPEATS) if counts else 1
    return [" ".join([order["word"]] * max(times, 1))]
