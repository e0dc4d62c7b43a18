"""Small valid requests, each of which shows whether the server has one feature."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

from chaos.protocol import Answer, Choice, ToolCall
from chaos.protocol.tool_rules import is_json_document
from chaos.wire import Profile
from chaos.workloads import fields, prompts, schemas, toolbox
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES
from chaos.workloads.budget import answer_budget, largest_answer
from chaos.workloads.constraints import Constraint
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.sampling import KNOBS

_HELLO = prompts.user_says("Hi")
# No prompt holds it, so only a constraint can put it into an answer.
_PROOF = "qx7vk"
_PARSER = "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser."
_TEMPLATE = "Start vLLM with a --chat-template that accepts this."
_BACKEND = "Choose a --structured-outputs-config backend that supports it."
_UPGRADE = "This build, or one of its settings, does not offer it."
_ALWAYS = ("chat", "completions", "responses")
_CALLS = [ToolCall(f"call0000{n}", toolbox.CLOCK["name"], "{}") for n in (1, 2)]


@dataclass(frozen=True)
class Trial:
    feature: str
    # None stands for chat, or for completions where there is no chat.
    path: str | None
    # The fields to add to a greeting that asks for one token.
    body: Json | Callable[[Profile], Json]
    remedy: str = ""
    needs: tuple[str, ...] = ()
    # For a feature that a server without it ignores silently.
    shows: Callable[[Choice], object] | None = None
    # The length of the answer that `shows` needs.
    tokens: int = 0
    # Trials that must come first, though it does not need their features.
    after: tuple[str, ...] = ()
    # With any of these features, a server that accepts the request has promised its effect.
    promised_with: tuple[str, ...] = ()
    # It could take a server down, so a shared or remote one gets it only on request.
    disruptive: bool = False

    def request(self, profile: Profile) -> tuple[str, Json]:
        path = self.path or (CHAT if "chat" in profile.features else COMPLETIONS)
        tokens = answer_budget(profile, self.tokens) if self.tokens else 1
        greeting: Json = fields.asking(path, "Hi") | {"max_tokens": tokens}
        if path == RESPONSES:
            greeting = {"input": "Hi", "max_output_tokens": tokens, "store": False}
        if self.shows:
            greeting["temperature"] = 0
        return path, greeting | (self.body(profile) if callable(self.body) else self.body)


def leaves_room(profile: Profile, answer: Answer) -> bool:
    """Whether a longest answer fits after this prompt and a short system message."""
    used = answer.usage.prompt_tokens if answer.usage else 0
    return used + 32 + largest_answer(profile) <= profile.context_length


def _basics() -> Iterator[Trial]:
    yield Trial("completions", COMPLETIONS, {}, "Expose /v1/completions.")
    yield Trial("chat", CHAT, {}, "Start vLLM with --chat-template.")
    system = {"messages": [{"role": "system", "content": "Be brief."}, *_HELLO]}
    yield Trial("system-role", CHAT, system, _TEMPLATE, ("chat",))
    riddle = {"messages": prompts.user_says("What is 17 times 23?")}
    yield Trial("reasoning", CHAT, riddle, "", ("chat",), lambda c: c.reasoning, 64)
    easy = {"messages": prompts.user_says("Repeat this word 2 times: fig")}
    yield Trial("unparsed-reasoning", CHAT, easy, "", ("chat",), _thinks_aloud, 48)


def _knob(name: str, profile: Profile) -> Json:
    return {name: 1 if name == "min_tokens" else KNOBS[name](Random(0), profile)}


def _sampling() -> Iterator[Trial]:
    for name in KNOBS:
        yield Trial(name, None, partial(_knob, name), _UPGRADE)
    yield Trial("n", None, {"n": 2, "temperature": 1}, _UPGRADE)
    # Scoring a prompt takes logits for every token of its step, which can exhaust GPU memory.
    yield Trial("prompt_logprobs", None, {"prompt_logprobs": 0}, _UPGRADE, disruptive=True)
    needs = ("completions",)
    echo = {"prompt": f"{_PROOF} and", "echo": True}
    yield Trial("echo", COMPLETIONS, echo, _UPGRADE, needs, _has_proof)
    scored = echo | {"logprobs": 1}
    yield Trial("echo-logprobs", COMPLETIONS, scored, _UPGRADE, ("echo",), disruptive=True)
    yield Trial(
        "token-ids", COMPLETIONS, lambda p: {"prompt": [0, p.token_ids - 1]}, _UPGRADE, needs
    )
    yield Trial("prompt-lists", COMPLETIONS, {"prompt": ["Hi", "Ho"]}, _UPGRADE, needs)


def _forcing(feature: str, path: str, body: Json, needs: tuple[str, ...]) -> Trial:
    return Trial(feature, path, body, _PARSER, needs, _has_call, 128, promised_with=_ALWAYS)


def _tools() -> Iterator[Trial]:
    rng, needs, clock = Random(0), ("tools",), toolbox.for_chat([toolbox.CLOCK])
    task = prompts.user_says(toolbox.task(rng, [toolbox.TRIP], new_marker(rng)))
    longest = toolbox.for_chat([toolbox.TRIP]) | {"messages": task}
    yield Trial("tools", CHAT, longest, _PARSER, ("chat",))
    yield Trial("strict", CHAT, toolbox.for_chat([toolbox.CLOCK], strict=True), _UPGRADE, needs)
    scored = clock | {"stream": True, "logprobs": True}
    yield Trial("streamed-tool-logprobs", CHAT, scored, _UPGRADE, needs)
    for feature, calls in (("tool-results", _CALLS[:1]), ("parallel-results", _CALLS)):
        history = {"messages": _HELLO + toolbox.chat_exchange(calls, rng)}
        yield Trial(feature, CHAT, clock | history, _TEMPLATE, needs)
    for mode in ("required", "named"):
        forced = toolbox.for_chat([toolbox.CLOCK], mode)
        yield _forcing(f"{mode}-tool", CHAT, forced, needs)
    # The user asks for what the schema forbids.
    code = toolbox.function("set_code", "Set the code.", schemas.closed(to=schemas.one_of(_PROOF)))
    order = {"messages": prompts.user_says('Call set_code to set the code to "banana".')}
    remedy = "Use a --tool-call-parser that enforces strict tools under auto."
    body = toolbox.for_chat([code], strict=True) | order
    yield Trial("strict-auto", CHAT, body, remedy, ("strict",), _calls_with_proof, 128)


def _responses() -> Iterator[Trial]:
    needs, clock = ("responses",), toolbox.for_responses([toolbox.CLOCK])
    remedy = "Use vLLM 0.10 or later with a --chat-template, and expose /v1/responses."
    yield Trial("responses", RESPONSES, {"stream": True}, remedy)
    parts = {"input": fields.in_parts("Hi")}
    yield Trial("responses-parts", RESPONSES, parts, "Use another --tokenizer-mode.", needs)
    logprobs = {"include": ["message.output_text.logprobs"]}
    yield Trial("responses-logprobs", RESPONSES, logprobs, _UPGRADE, needs)
    effort = {"input": "What is 17 times 23?", "reasoning": {"effort": "low"}}
    remedy = "Serve a reasoning model with its --reasoning-parser."
    yield Trial("responses-reasoning", RESPONSES, effort, remedy, needs, lambda c: c.reasoning, 64)
    built_in = {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
    yield Trial("built-in-tools", RESPONSES, built_in, "Start vLLM with --tool-server.", needs)
    yield Trial("responses-tools", RESPONSES, clock, _PARSER, (*needs, "tools"))
    needs = ("responses-tools",)
    history = {"input": _HELLO + toolbox.responses_exchange(_CALLS[:1], Random(0))}
    yield Trial("responses-tool-results", RESPONSES, clock | history, _TEMPLATE, needs)
    for mode in ("required", "named"):
        feature, forced = f"responses-{mode}-tool", toolbox.for_responses([toolbox.CLOCK], mode)
        yield _forcing(feature, RESPONSES, forced, needs)


def _structured() -> Iterator[Trial]:
    dialects = ("structured-fields", "guided-fields")
    bodies: tuple[Json, Json] = (
        {"structured_outputs": {"choice": [_PROOF]}},
        {"guided_choice": [_PROOF]},
    )
    for feature, body in zip(dialects, bodies, strict=True):
        yield Trial(feature, None, body, shows=_has_proof, tokens=16)
    schema = schemas.closed(a=schemas.one_of(_PROOF))
    bounded = schemas.closed(
        a=schemas.one_of(_PROOF), **{f"b{n}": dict(b) for n, b in enumerate(schemas.BOUNDED)}
    )
    for feature, constraint in {
        "json-schema": Constraint("json-schema", schema),
        "schema-bounds": Constraint("json-schema", bounded),
        "json": Constraint("json", schema),
        "regex": Constraint("regex", f"{_PROOF}[0-9]"),
        "choice": Constraint("choice", [_PROOF]),
        "grammar": Constraint("grammar", f'root ::= "{_PROOF}" [0-9]'),
    }.items():
        # A server ignores the fields of a dialect that it does not speak.
        promise = _ALWAYS if constraint.kind == "json-schema" else dialects
        ask = constraint.fields
        yield Trial(feature, None, ask, _BACKEND, (), _has_proof, 64, dialects, promise)
    any_object = Constraint("json-object").fields
    yield Trial("json-object", None, any_object, _BACKEND, (), _has_object, 16, (), _ALWAYS)
    # With a reasoning parser, a grammar waits for an end of reasoning that plain text never has.
    remedy, needs = "Start vLLM without --reasoning-parser.", ("completions", "choice")
    fitting = Constraint("choice", [_PROOF]).fields
    yield Trial("structured-completions", COMPLETIONS, fitting, remedy, needs, _has_proof, 64)


def _thinks_aloud(choice: Choice) -> bool:
    """A chat template may open the reasoning itself, and then only the length gives it away."""
    return "think>" in choice.text or (bool(choice.text) and choice.finish_reason == "length")


def _has_proof(choice: Choice) -> bool:
    """Where it lands in the reasoning, the server has the feature and a defect."""
    return _PROOF in choice.text or _PROOF in choice.reasoning


def _has_object(choice: Choice) -> bool:
    return "{" in choice.text or choice.reasoning.lstrip().startswith("{")


def _has_call(choice: Choice) -> bool:
    return bool(choice.tool_calls) or is_json_document(choice.reasoning)


def _calls_with_proof(choice: Choice) -> bool:
    return any(_PROOF in call.arguments for call in choice.tool_calls)


# In an order in which each follows what it depends on.
TRIALS = [*_basics(), *_sampling(), *_tools(), *_responses(), *_structured()]
