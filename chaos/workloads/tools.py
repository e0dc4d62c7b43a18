from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Choice, Violation
from chaos.protocol.tool_rules import is_models_own_id
from chaos.workloads import fields, prompts, toolbox
from chaos.workloads.base import CHAT, Request, Session, Turn, Verify, Workload
from chaos.workloads.budget import answer_budget, has_room
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

_MAX_TURNS = 5


class Tools(Workload):
    name = "tools"
    compiles_grammars = True
    summary = "Agent conversations: the model calls tools, gets their results and goes on."
    needs = ("chat", "tools")
    uses = (
        *("required-tool", "named-tool", "strict", "strict-auto", "n", "streamed-tool-logprobs"),
        *("system-role", "tool-results", "parallel-results"),
    )
    adapts_to = ("stream_interval",)

    def session(self, rng: Random) -> Session:
        profile, marker = self.profile, new_marker(rng)
        functions = toolbox.some_functions(rng, profile, marker)
        messages = prompts.user_says(toolbox.task(rng, functions, marker))
        if "system-role" in profile.features and rng.random() < 0.3:
            messages.insert(0, {"role": "system", "content": "You are a careful agent."})
        for _ in range(rng.randint(1, _MAX_TURNS)):
            mode, is_strict = toolbox.tool_mode(rng, profile)
            offer = toolbox.for_chat(functions, mode, is_strict)
            settings = self._settings(rng, is_free=mode == "auto" and not is_strict)
            body = {"messages": messages, **offer, **settings}
            answer = yield Request(CHAT, body, verify=partial(_reused_ids, messages))
            if answer is None:
                return
            added = self._reply_to(rng.choice(answer.choices), functions, rng)
            if not (added and has_room(profile, answer, added, self._budget)):
                return
            messages = messages + added

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify:
        return partial(_reused_ids, request.body["messages"])

    def did_its_job(self, answer: Answer) -> bool:
        return any(c.tool_calls and c.finish_reason != "length" for c in answer.choices)

    @property
    def _budget(self) -> int:
        return answer_budget(self.profile, toolbox.CALL_TOKENS)

    def _settings(self, rng: Random, is_free: bool) -> Json:
        cut_short = rng.random() < 0.05
        settings = {
            "max_tokens": min(rng.randint(2, 40), self._budget) if cut_short else self._budget,
            **fields.delivery(rng, 0.8),
            **fields.randomness(rng, self.profile, several=0.2),
            # They spell what the model wrote, which the parser's calls are checked against.
            # Nothing else shows whether a call that no grammar binds was written well.
            **fields.logprobs(rng, self.profile, CHAT, share=0.8 if is_free else 0.3),
        }
        if "stream" in settings:
            settings |= fields.chunking(rng, self.profile)
        if "stream" in settings and "streamed-tool-logprobs" not in self.profile.features:
            settings = {name: value for name, value in settings.items() if "logprobs" not in name}
        if rng.random() < 0.25:
            settings["parallel_tool_calls"] = rng.random() < 0.5
        return settings

    def _reply_to(self, choice: Choice, functions: list[Json], rng: Random) -> list[Json]:
        if choice.finish_reason == "length":
            return []
        if choice.tool_calls:
            calls = toolbox.calls_to_answer(self.profile, choice, functions)
            takes_them = calls and "tool-results" in self.profile.features
            return toolbox.chat_exchange(calls, rng) if takes_them else []
        if not toolbox.can_be_sent_back(choice.text):
            return []
        again = prompts.user_says(toolbox.task(rng, functions, new_marker(rng)))
        return [{"role": "assistant", "content": choice.text}, *again]


def _reused_ids(messages: list[Json], answer: Answer) -> Iterator[Violation]:
    earlier = {call["id"] for message in messages for call in message.get("tool_calls", ())}
    calls = [call for choice in answer.choices for call in choice.tool_calls]
    if again := earlier & {call.id for call in calls if not is_models_own_id(call)}:
        evidence = f"A new call has the id {min(again)[:100]!r} of an earlier turn's call."
        yield Violation("tool-calls", "id-from-earlier-turn", evidence)
