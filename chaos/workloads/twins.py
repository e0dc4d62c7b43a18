from collections.abc import Iterator
from functools import partial
from itertools import chain
from random import Random

from chaos.protocol import Answer, ToolCall, Violation
from chaos.util.text import shorten
from chaos.wire import SocketPlan
from chaos.workloads import fields, prompts, toolbox
from chaos.workloads.base import CHAT, TEXT_APIS, Request, Session, Turn, Verify, Workload
from chaos.workloads.budget import ROOMY_CONTEXT, answer_budget
from chaos.workloads.comparison import differences, have_same_tokens, structural_differences
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

# A stream holds back whatever could still become markup or a stop string, and must let it go.
_OPEN_ENDS = ("<", "</", "<t", "[", "[T", "{", "(", "\\", "#", "*", "|", "é", "🙂")
# How the markup of a tool call begins, in one family or another.
_OPEN_CALLS = ("<", "<t", "<tool", "[", "[T", "{")


class Twins(Workload):
    name = "twins"
    needs_one_of = TEXT_APIS
    compiles_grammars = True
    summary = "One request sent twice, streamed and not or again after an abort, and compared."
    asks_for_prose = True
    adapts_to = (
        *("tools", "tool-results", "required-tool", "named-tool"),
        *("seed", "n", "token-ids", "stream_interval", "return_token_ids"),
    )

    def session(self, rng: Random) -> Session:
        path = fields.text_api(rng, self.profile)
        body = self._body(rng, path)
        if not self.profile.deterministic and "return_token_ids" in self.profile.features:
            body["return_token_ids"] = True
        streamed = body | prompts.streamed() | fields.chunking(rng, self.profile)
        if rng.random() < 0.6:
            if first := (yield Request(path, body)):
                yield Request(path, streamed, verify=partial(self._compare, "stream", body, first))
            return
        # Neither twin is streamed here, so a defect of streaming is not blamed on the abort.
        if not (first := (yield Request(path, body))):
            return
        headers = fields.request_id(rng) if rng.random() < 0.6 else {}
        drop = SocketPlan("twins-abort", rng.choice(("rst", "fin")), ("first-token", "token"))
        yield Request(path, streamed, headers, drop=drop)
        compare = partial(self._compare, "reused-id" if headers else "after-abort", body, first)
        # The server may still hold the id, and is then free to refuse it.
        yield Request(path, body, headers, invites_refusal=bool(headers), verify=compare)

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        first = earlier[0] if earlier else None
        if not (first and first.answer) or first.request.body.get("stream"):
            return None
        body = first.request.body
        # Without these, two answers may differ on any server.
        if body.get("temperature") != 0 and "seed" not in body:
            return None
        how = "stream" if request.body.get("stream") else "after-abort"
        if len(earlier) != (1 if how == "stream" else 2):
            return None
        return partial(self._compare, "reused-id" if request.headers else how, body, first.answer)

    def did_its_job(self, answer: Answer) -> bool:
        return any(c.text or c.reasoning or c.tool_calls for c in answer.choices)

    def _body(self, rng: Random, path: str) -> Json:
        profile, features, marker = self.profile, self.profile.features, new_marker(rng)
        is_open = rng.random() < 0.3
        text = _open_ended(rng, marker, _OPEN_ENDS) if is_open else prompts.prompt(rng, profile)
        body = fields.asking(path, text) | {"temperature": 0}
        body["max_tokens"] = prompts.answer_length(rng, profile, may_think=path == CHAT)
        if "seed" in features and rng.random() < 0.5:
            body |= fields.randomness(rng, profile, several=0.3) | {"seed": rng.getrandbits(31)}
        if path == CHAT and "tools" in features and rng.random() < 0.5:
            return body | self._with_tools(rng, marker)
        if path != CHAT and "token-ids" in features and rng.random() < 0.15:
            body["prompt"] = fields.token_ids(rng, profile, rng.randint(1, 24))
        if rng.random() < 0.2:
            body["stop"] = [f"{rng.choice(prompts.WORDS)} ", rng.choice(("e t", "<>", "é "))]
        return body | fields.logprobs(rng, profile, path, share=0.3)

    def _with_tools(self, rng: Random, marker: str) -> Json:
        profile = self.profile
        functions = toolbox.some_functions(rng, profile, marker)
        mode, _ = toolbox.tool_mode(rng, profile)
        messages = prompts.user_says(toolbox.task(rng, functions, marker))
        is_roomy = profile.context_length >= 2 * ROOMY_CONTEXT
        if "tool-results" in profile.features and is_roomy and rng.random() < 0.5:
            # After a result, a model is likely to send text through the tool parser.
            call = ToolCall(f"{rng.getrandbits(36):09x}", toolbox.CLOCK["name"], "{}")
            ends = _OPEN_CALLS if rng.random() < 0.8 else _OPEN_ENDS
            is_open = rng.random() < 0.9
            text = _open_ended(rng, marker, ends) if is_open else prompts.prompt(rng, profile)
            messages = prompts.user_says(text) + toolbox.chat_exchange([call], rng)
            functions, mode = [toolbox.CLOCK], "auto"
        budget = answer_budget(profile, toolbox.CALL_TOKENS)
        return {"messages": messages, "max_tokens": budget, **toolbox.for_chat(functions, mode)}

    def _compare(self, how: str, body: Json, first: Answer, second: Answer) -> Iterator[Violation]:
        found = structural_differences(first, second)
        reasons = "messages" in body and "reasoning" in self.profile.features
        # Reasoning that a stop string ends is unfinished markup, which a parser may call text.
        unfinished = "stop" in body and any(c.reasoning and not c.text for c in second.choices)
        if (self.profile.deterministic or have_same_tokens(first, second)) and not unfinished:
            found = chain(found, differences(first, second, parsed=reasons or "tools" in body))
        for what, one, other in found:
            evidence = f"First {shorten(repr(one), 400)}, then {shorten(repr(other), 400)}."
            yield Violation("twins", f"{how}-{what}{_case(body, reasons)}", evidence)
            return


def _open_ended(rng: Random, marker: str, ends: tuple[str, ...]) -> str:
    word = rng.choice(prompts.WORDS) + rng.choice(ends)
    return f"Reference {marker}. {prompts.repeat_order(rng, word)}"


def _case(body: Json, reasons: bool) -> str:
    circumstances = {
        "-with-tools-and-reasoning": "tools" in body and reasons,
        "-with-tools": "tools" in body,
        "-with-reasoning": reasons,
        "-after-token-ids": isinstance(body.get("prompt"), list),
        "-with-stop": "stop" in body,
    }
    return next((name for name, holds in circumstances.items() if holds), "")
