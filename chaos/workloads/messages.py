from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Violation
from chaos.protocol.messages import LEAST_THINKING, CountTokensApi, MessagesApi
from chaos.protocol.request import sequence
from chaos.protocol.violations import quote
from chaos.workloads import prompts, toolbox
from chaos.workloads.base import Request, Session, Turn, Verify, Workload
from chaos.workloads.budget import answer_budget, has_room
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.messages_tools import exchange, for_messages

MESSAGES, COUNT_TOKENS = MessagesApi.path, CountTokensApi.path
# What goes into the prompt, and so into its count.
_COUNTED = ("messages", "system", "tools", "tool_choice", "thinking")
_STOPS = (" the", ".", "\n", "er", " and")


class Messages(Workload):
    name = "messages"
    summary = "Anthropic's Messages with text, thinking and tool use, and counts of their tokens."
    needs = ("messages",)
    uses = (
        *("count-tokens", "messages-tools", "messages-tool-results"),
        *("messages-required-tool", "messages-named-tool"),
    )
    adapts_to = (
        *("messages-thinking", "messages-thinking-budget"),
        *("system-role", "strict", "strict-auto", "parallel-results"),
    )
    is_optional = True
    compiles_grammars = True
    asks_for_prose = True

    def session(self, rng: Random) -> Session:
        calls_tools = "messages-tools" in self.profile.features and rng.random() < 0.5
        return self._calls(rng) if calls_tools else self._text(rng)

    def did_its_job(self, answer: Answer) -> bool:
        return any(c.text or c.reasoning or c.tool_calls for c in answer.choices)

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        if request.path == MESSAGES:
            return partial(_check_stops, request.body)
        asked, answer = earlier[-1]
        is_same = _counted(asked.body) == _counted(request.body)
        return partial(_check_count, answer) if answer and is_same else None

    def _text(self, rng: Random) -> Session:
        profile, (text, word) = self.profile, prompts.task(rng, self.profile)
        body: Json = {"messages": [{"role": "user", "content": _text_or_blocks(rng, text)}]}
        body |= self._settings(rng, prompts.answer_length(rng, profile))
        if "system-role" in profile.features and rng.random() < 0.3:
            body["system"] = _text_or_blocks(rng, "Answer briefly.")
        if rng.random() < 0.2:
            body["stop_sequences"] = rng.sample(_STOPS, 2)
        answer = yield Request(
            MESSAGES, body, verify=partial(_check_stops, body), word_to_repeat=word
        )
        yield from self._count(rng, body, answer)

    def _calls(self, rng: Random) -> Session:
        profile, marker = self.profile, new_marker(rng)
        functions = toolbox.some_functions(rng, profile, marker)
        messages = prompts.user_says(toolbox.task(rng, functions, marker))
        budget = answer_budget(profile, toolbox.CALL_TOKENS, thinks=True)
        for _ in range(rng.randint(1, 3)):
            offer = for_messages(functions, *toolbox.tool_mode(rng, profile, "messages-"))
            body = {"messages": messages, **offer, **self._settings(rng, toolbox.CALL_TOKENS)}
            if rng.random() < 0.05:
                # It may run out inside a call.
                body["max_tokens"] = min(rng.randint(2, 40), body["max_tokens"])
                body.pop("thinking", None)
            answer = yield Request(MESSAGES, body)
            yield from self._count(rng, body, answer)
            if answer is None or "messages-tool-results" not in profile.features:
                return
            added = exchange(toolbox.calls_to_answer(profile, answer.choices[0], functions), rng)
            if not (added and has_room(profile, answer, added, budget)):
                return
            messages = messages + added

    def _count(self, rng: Random, body: Json, answer: Answer | None) -> Session:
        if answer and "count-tokens" in self.profile.features and rng.random() < 0.3:
            yield Request(COUNT_TOKENS, _counted(body), verify=partial(_check_count, answer))

    def _settings(self, rng: Random, tokens: int) -> Json:
        features = self.profile.features
        thinks = "messages-thinking" in features and rng.random() < 0.5
        budget = answer_budget(self.profile, tokens, thinks)
        settings: Json = {
            "max_tokens": budget,
            "temperature": rng.choice((0, 0.7, 1)),
            "stream": rng.random() < 0.7,
        }
        if thinks:
            forms: list[Json] = [{"type": "adaptive"}]
            if "messages-thinking-budget" in features and budget > LEAST_THINKING:
                forms.append({"type": "enabled", "budget_tokens": LEAST_THINKING})
            settings["thinking"] = rng.choice(forms)
        return settings


def _text_or_blocks(rng: Random, text: str) -> str | list[Json]:
    return text if rng.random() < 0.5 else [{"type": "text", "text": text}]


def _counted(body: Json) -> Json:
    return {key: body[key] for key in _COUNTED if key in body}


def _check_count(message: Answer, count: Answer) -> Iterator[Violation]:
    if message.usage and count.usage:
        used, counted = message.usage.prompt_tokens, count.usage.prompt_tokens
        if used != counted:
            sentence = f"count_tokens says {counted} for a prompt whose message used {used}."
            yield Violation("usage", "count-differs", sentence)


def _check_stops(body: Json, answer: Answer) -> Iterator[Violation]:
    text = answer.choices[0].text
    # A parser takes markup out of the text, which can join the parts of a stop sequence.
    if not (answer.choices[0].reasoning or body.get("tools")):
        for stop in sequence(body.get("stop_sequences")):
            if stop in text:
                sentence = f"The text holds the stop sequence {stop!r}: {quote(text)}."
                yield Violation("sampling", "stop-ignored", sentence)
                return
