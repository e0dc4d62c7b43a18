"""Marks what is odd about one answer. A sound model does all of it now and then, so only the
shares count, and `checks/answers.py` judges those.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from chaos.protocol import Answer, api_named
from chaos.protocol.request import mapping, sequence, shows_reasoning
from chaos.util.text import printable
from chaos.wire import AnswerMarks, Attempt, Flaw
from chaos.workloads.base import Workload

# With any of these the request has a say in the words.
_STEERING = (
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("structural_tag", "logit_bias", "allowed_token_ids", "logits_processors", "prompt_embeds"),
    *("ignore_eos", "min_tokens", "echo", "use_beam_search", "continue_final_message"),
)
_FREE_TOOL_CHOICES = (None, "auto", "none", {"type": "auto"}, {"type": "none"})
_NEUTRAL_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}
_SHORTENING = ("stop", "stop_sequences", "stop_token_ids", "truncate_prompt_tokens")
# In tokens: room for more than markup, and for a few words before the word to repeat.
_SMALLEST_BUDGET, _ORDER_BUDGET = 8, 48
# In characters.
_TAIL, _LONGEST_UNIT, _LONGEST_WORD = 96, 24, 12
_LOOP_TEXT, _LOOP_TAIL = 200, 40
_OPENING, _WORD_START, _EXAMPLE = 160, 6, 40
_RECENT_ANSWERS, _RECENT_PROMPTS = 32, 32768


class AnswerMarker:
    def __init__(self) -> None:
        # By workload and API, so that the mix has no say: hashes of an answer and of its prompt.
        self._recent: dict[tuple[str, str], deque[tuple[int, int]]] = defaultdict(
            lambda: deque(maxlen=_RECENT_ANSWERS)
        )
        # Each hash has one place. A dictionary whose keys keep changing would fragment the heap.
        self._asked = array("q", [0]) * _RECENT_PROMPTS

    def mark(
        self,
        workload: Workload | type[Workload],
        attempt: Attempt,
        body: Mapping[str, Any],
        answer: Answer,
        word_to_repeat: str = "",
    ) -> AnswerMarks | None:
        """For a whole answer. Only its first choice counts, since the others resemble it."""
        if not answer.choices or answer.choices[0].finish_reason == "abort" or _is_steered(body):
            return None
        # It was judged when it was made, or it was cancelled.
        if answer.is_stored:
            return None
        api = api_named(attempt.api)
        prompt, budget = hash(repr([body.get(key) for key in api.prompt_fields])), api.budget(body)
        # A name is the session's and then the number of the turn.
        if self._was_asked(hash((attempt.name.rsplit("-", 1)[0], prompt))):
            return None
        choice = answer.choices[0]
        text = (choice.reasoning + choice.text).lstrip()
        is_cut = choice.finish_reason == "length"
        has_call = bool(choice.tool_calls or answer.builtin_calls)
        has_tools = bool(body.get("tools"))
        has_obeyed = bool(word_to_repeat) and word_to_repeat[:_WORD_START] in text.lower()
        may_be_short, is_prose = _may_be_short(body, budget), workload.asks_for_prose

        # In order. None is a test that does not apply.
        tests: dict[Flaw, bool | None] = {
            # A tool parser holds back a call that is unfinished.
            "empty": None if may_be_short or (has_tools and is_cut) else not (text or has_call),
            "degenerate": not (has_obeyed or has_call) and _is_degenerate(text),
        }
        if text and not (has_tools or may_be_short):
            tests["one-token"] = not has_obeyed and _is_one_token(text, answer)
            if len(text) >= _OPENING or not is_cut:
                tests["identical"] = self._is_identical(attempt, is_prose, text, prompt)
            if len(text) >= _LOOP_TEXT and not word_to_repeat:
                tests["looping"] = text.count(text[-_LOOP_TAIL:]) >= 3
            if word_to_repeat and (budget or _ORDER_BUDGET) >= _ORDER_BUDGET:
                tests["disobeyed"] = not has_obeyed
        elif not (text or has_call or tests["empty"]):
            return None

        marks = AnswerMarks([], is_prose=is_prose)
        # Only the first flaw counts, so that one cause makes one finding.
        for flaw, has_it in tests.items():
            if has_it:
                marks.flaw = flaw
                # An answer to a user's own prompt may be as private as the prompt.
                marks.example = printable(text[-_EXAMPLE:]) if is_prose else ""
                break
            if has_it is not None:
                marks.passed.append(flaw)
        return marks

    def _was_asked(self, key: int) -> bool:
        """A session that asks again gets the same answer, which is no new evidence."""
        place = key % _RECENT_PROMPTS
        before, self._asked[place] = self._asked[place], key
        return before == key

    def _is_identical(
        self, attempt: Attempt, is_prose: bool, text: str, prompt: int
    ) -> bool | None:
        recent, opening = self._recent[attempt.workload, attempt.api], hash(text[:_OPENING])
        # Where answers may rightly recur, their share would seem to grow as the memory fills.
        is_ready = len(recent) >= (1 if is_prose else _RECENT_ANSWERS)
        is_identical = any(said == opening and asked != prompt for said, asked in recent)
        recent.append((opening, prompt))
        return is_identical if is_ready else None


def _is_steered(body: Mapping[str, Any]) -> bool:
    formats = body.get("response_format"), mapping(body.get("text")).get("format")
    return (
        any(body.get(field) for field in _STEERING)
        or any(mapping(one).get("type", "text") != "text" for one in formats)
        or body.get("tool_choice") not in _FREE_TOOL_CHOICES
        or any(
            isinstance(penalty := body.get(field), int | float) and penalty < neutral
            for field, neutral in _NEUTRAL_PENALTIES.items()
        )
        or body.get("max_tokens") == 0
    )


def _may_be_short(body: Mapping[str, Any], budget: int | None) -> bool:
    prompt = body.get("prompt", "")
    return (
        any(map(body.get, _SHORTENING))
        or (budget or _SMALLEST_BUDGET) < _SMALLEST_BUDGET
        or not shows_reasoning(body)
        # Token ids need not spell anything.
        or not all(isinstance(one, str) for one in sequence(prompt)[:1])
    )


def _is_degenerate(text: str) -> bool:
    """It ends in nothing but one short unit, at least four times."""
    tail = text[-_TAIL:]
    units = range(1, min(_LONGEST_UNIT, len(tail) // 4) + 1)
    return any(tail[unit:] == tail[:-unit] for unit in units)


def _is_one_token(text: str, answer: Answer) -> bool:
    # The end of text counts as a token.
    if answer.usage and answer.usage.completion_tokens <= 2 * len(answer.choices):
        return True
    words = text.split(maxsplit=1)
    return len(words) == 1 and len(words[0]) <= _LONGEST_WORD and words[0].isascii()
