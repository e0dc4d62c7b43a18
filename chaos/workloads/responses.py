from random import Random

from chaos.protocol import Answer
from chaos.workloads import fields, prompts, toolbox
from chaos.workloads.base import RESPONSES, Request, Session, Workload
from chaos.workloads.budget import answer_budget, has_room
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker


class Responses(Workload):
    name = "responses"
    compiles_grammars = True
    summary = "Streamed Responses with text, reasoning and function calls."
    needs = ("responses",)
    asks_for_prose = True
    uses = (
        *("responses-reasoning", "responses-logprobs", "responses-tools", "responses-tool-results"),
        *("responses-required-tool", "responses-named-tool"),
        *("system-role", "strict", "strict-auto", "parallel-results", "responses-parts"),
    )

    def session(self, rng: Random) -> Session:
        calls_tools = "responses-tools" in self.profile.features and rng.random() < 0.5
        return self._calls(rng) if calls_tools else self._text(rng)

    def did_its_job(self, answer: Answer) -> bool:
        return any(c.text or c.reasoning or c.tool_calls for c in answer.choices)

    def _text(self, rng: Random) -> Session:
        profile, (text, word) = self.profile, prompts.task(rng, self.profile)
        forms = [text, prompts.user_says(text)]
        if "responses-parts" in profile.features:
            forms.append(fields.in_parts(text))
        body: Json = {"input": rng.choice(forms)}
        body |= self._settings(rng, prompts.answer_length(rng, profile))
        if "system-role" in profile.features and rng.random() < 0.3:
            body["instructions"] = "Answer briefly."
        if "responses-logprobs" in profile.features and rng.random() < 0.3:
            top = prompts.top_logprobs(rng, profile)
            body |= {"include": ["message.output_text.logprobs"], "top_logprobs": top}
        yield Request(RESPONSES, body, word_to_repeat=word)

    def _calls(self, rng: Random) -> Session:
        profile, marker = self.profile, new_marker(rng)
        functions = toolbox.some_functions(rng, profile, marker)
        items = prompts.user_says(toolbox.task(rng, functions, marker))
        budget = answer_budget(profile, toolbox.CALL_TOKENS, thinks=True)
        for _ in range(rng.randint(1, 3)):
            offer = toolbox.for_responses(functions, *toolbox.tool_mode(rng, profile, "responses-"))
            body = {"input": items, **offer, **self._settings(rng, toolbox.CALL_TOKENS)}
            answer = yield Request(RESPONSES, body)
            if answer is None or "responses-tool-results" not in profile.features:
                return
            calls = toolbox.calls_to_answer(profile, answer.choices[0], functions)
            added = toolbox.responses_exchange(calls, rng)
            if not (added and has_room(profile, answer, added, budget)):
                return
            items = items + added

    def _settings(self, rng: Random, tokens: int) -> Json:
        thinks = "responses-reasoning" in self.profile.features and rng.random() < 0.5
        return {
            "max_output_tokens": answer_budget(self.profile, tokens, thinks),
            "temperature": rng.choice((0, 0.7, 1)),
            "stream": rng.random() < 0.85,
            # A server that stores responses never frees them.
            "store": False,
            **({"reasoning": {"effort": "low"}} if thinks else {}),
        }
