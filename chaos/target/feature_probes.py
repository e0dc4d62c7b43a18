"""The feature probes that span endpoints, or that send what the workloads send."""

from collections.abc import Iterator
from functools import partial
from random import Random

from chaos.protocol import Answer, Choice, FeatureProbe, ToolCall, all_apis
from chaos.protocol.api import NEEDS_TEMPLATE, NOT_OFFERED, PROOF
from chaos.protocol.messages import MessagesApi
from chaos.protocol.tool_rules import is_json_document
from chaos.util.errors import UsageError
from chaos.wire import Profile
from chaos.workloads import pictures, prompts, schemas, toolbox
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES
from chaos.workloads.budget import largest_answer
from chaos.workloads.constraints import Constraint
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.messages_tools import exchange, for_messages
from chaos.workloads.sampling import BANS, KNOBS
from chaos.workloads.scheduler import RAW_LOGPROBS

_HELLO = prompts.user_says("Hi")
_PARSER = "Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser."
_BACKEND = "Choose a --structured-outputs-config backend that supports it."
_ALWAYS = ("chat", "completions", "responses")
_CALLS = [ToolCall(f"call0000{n}", toolbox.CLOCK["name"], "{}") for n in (1, 2)]


def leaves_room(profile: Profile, answer: Answer) -> bool:
    """Whether a longest answer fits after this prompt and a short system message."""
    used = answer.usage.prompt_tokens if answer.usage else 0
    return used + 32 + largest_answer(profile) <= profile.context_length


def _knob(name: str, profile: Profile) -> Json:
    return {name: 1 if name == "min_tokens" else KNOBS[name](Random(0), profile)}


def _sampling() -> Iterator[FeatureProbe]:
    for name in KNOBS:
        yield FeatureProbe(name, None, partial(_knob, name), NOT_OFFERED)
    # vLLM 0.10 has it for chat alone.
    needs = ("completions", "bad_words")
    yield FeatureProbe(BANS, COMPLETIONS, {"bad_words": 7}, NOT_OFFERED, needs, is_invalid=True)
    yield FeatureProbe("n", None, {"n": 2, "temperature": 1}, NOT_OFFERED)
    yield FeatureProbe(
        "return_token_ids",
        None,
        {"return_token_ids": True},
        NOT_OFFERED,
        shows=lambda choice: choice.token_ids,
    )
    # Where logprobs are taken after the sampler's masks, the one allowed token has 0.
    yield FeatureProbe(
        RAW_LOGPROBS,
        COMPLETIONS,
        {"allowed_token_ids": [20], "logprobs": 0, "return_token_ids": True},
        "Start vLLM without --logprobs-mode.",
        ("completions", "allowed_token_ids", "return_token_ids"),
        lambda choice: any(logprob < -0.01 for logprob in choice.logprobs),
    )
    # Scoring a prompt takes logits for every token of its step, which can exhaust GPU memory.
    yield FeatureProbe(
        "prompt_logprobs", None, {"prompt_logprobs": 0}, NOT_OFFERED, disruptive=True
    )


def _forcing(feature: str, path: str, body: Json, needs: tuple[str, ...]) -> FeatureProbe:
    return FeatureProbe(feature, path, body, _PARSER, needs, _has_call, 128, promised_with=_ALWAYS)


def _tools() -> Iterator[FeatureProbe]:
    rng, needs, clock = Random(0), ("tools",), toolbox.for_chat([toolbox.CLOCK])
    task = prompts.user_says(toolbox.task(rng, [toolbox.TRIP], new_marker(rng)))
    longest = toolbox.for_chat([toolbox.TRIP]) | {"messages": task}
    yield FeatureProbe("tools", CHAT, longest, _PARSER, ("chat",))
    yield FeatureProbe(
        "strict", CHAT, toolbox.for_chat([toolbox.CLOCK], strict=True), NOT_OFFERED, needs
    )
    scored = clock | {"stream": True, "logprobs": True}
    yield FeatureProbe("streamed-tool-logprobs", CHAT, scored, NOT_OFFERED, needs)
    for feature, calls in (("tool-results", _CALLS[:1]), ("parallel-results", _CALLS)):
        history = {"messages": _HELLO + toolbox.chat_exchange(calls, rng)}
        yield FeatureProbe(feature, CHAT, clock | history, NEEDS_TEMPLATE, needs)
    for mode in ("required", "named"):
        forced = toolbox.for_chat([toolbox.CLOCK], mode)
        yield _forcing(f"{mode}-tool", CHAT, forced, needs)
    # The user asks for what the schema forbids.
    code = toolbox.function("set_code", "Set the code.", schemas.closed(to=schemas.one_of(PROOF)))
    order = {"messages": prompts.user_says('Call set_code to set the code to "banana".')}
    remedy = "Use a --tool-call-parser that enforces strict tools under auto."
    body = toolbox.for_chat([code], strict=True) | order
    yield FeatureProbe("strict-auto", CHAT, body, remedy, ("strict",), _calls_with_proof, 128)


def _responses_tools() -> Iterator[FeatureProbe]:
    clock = toolbox.for_responses([toolbox.CLOCK])
    yield FeatureProbe("responses-tools", RESPONSES, clock, _PARSER, ("responses", "tools"))
    needs = ("responses-tools",)
    history = {"input": _HELLO + toolbox.responses_exchange(_CALLS[:1], Random(0))}
    yield FeatureProbe("responses-tool-results", RESPONSES, clock | history, NEEDS_TEMPLATE, needs)
    for mode in ("required", "named"):
        feature, forced = f"responses-{mode}-tool", toolbox.for_responses([toolbox.CLOCK], mode)
        yield _forcing(feature, RESPONSES, forced, needs)


def _messages_tools() -> Iterator[FeatureProbe]:
    path, clock = MessagesApi.path, for_messages([toolbox.CLOCK])
    yield FeatureProbe("messages-tools", path, clock, _PARSER, ("messages", "tools"))
    needs = ("messages-tools",)
    history = {"messages": _HELLO + exchange(_CALLS[:1], Random(0))}
    yield FeatureProbe("messages-tool-results", path, clock | history, NEEDS_TEMPLATE, needs)
    for mode in ("required", "named"):
        yield _forcing(f"messages-{mode}-tool", path, for_messages([toolbox.CLOCK], mode), needs)


def _structured() -> Iterator[FeatureProbe]:
    dialects = ("structured-fields", "guided-fields")
    bodies: tuple[Json, Json] = (
        {"structured_outputs": {"choice": [PROOF]}},
        {"guided_choice": [PROOF]},
    )
    for feature, body in zip(dialects, bodies, strict=True):
        yield FeatureProbe(feature, None, body, shows=_has_proof, tokens=16)
    schema = schemas.closed(a=schemas.one_of(PROOF))
    bounded = schemas.closed(
        a=schemas.one_of(PROOF), **{f"b{n}": dict(b) for n, b in enumerate(schemas.BOUNDED)}
    )
    for feature, constraint in {
        "json-schema": Constraint("json-schema", schema),
        "schema-bounds": Constraint("json-schema", bounded),
        "json": Constraint("json", schema),
        "regex": Constraint("regex", f"{PROOF}[0-9]"),
        "choice": Constraint("choice", [PROOF]),
        "grammar": Constraint("grammar", f'root ::= "{PROOF}" [0-9]'),
    }.items():
        # A server ignores the fields of a dialect that it does not speak.
        promise = _ALWAYS if constraint.kind == "json-schema" else dialects
        ask = constraint.fields
        yield FeatureProbe(feature, None, ask, _BACKEND, (), _has_proof, 64, dialects, promise)
    any_object = Constraint("json-object").fields
    yield FeatureProbe("json-object", None, any_object, _BACKEND, (), _has_object, 16, (), _ALWAYS)
    # With a reasoning parser, a grammar waits for an end of reasoning that plain text never has.
    remedy, needs = "Start vLLM without --reasoning-parser.", ("completions", "choice")
    fitting = Constraint("choice", [PROOF]).fields
    yield FeatureProbe(
        "structured-completions", COMPLETIONS, fitting, remedy, needs, _has_proof, 64
    )


def _pictures() -> Iterator[FeatureProbe]:
    def body(_: Profile) -> Json:
        return pictures.showing([pictures.fixed_picture(0)], "Hi")

    yield FeatureProbe("images", CHAT, body, "Serve a model that takes pictures.", ("chat",))


def _has_proof(choice: Choice) -> bool:
    """Where it lands in the reasoning, the server has the feature and a defect."""
    return PROOF in choice.text or PROOF in choice.reasoning


def _has_object(choice: Choice) -> bool:
    return "{" in choice.text or choice.reasoning.lstrip().startswith("{")


def _has_call(choice: Choice) -> bool:
    return bool(choice.tool_calls) or is_json_document(choice.reasoning)


def _calls_with_proof(choice: Choice) -> bool:
    return any(PROOF in call.arguments for call in choice.tool_calls)


def all_probes() -> dict[str, FeatureProbe]:
    """By feature, with each endpoint's own first."""
    own = [probe for api in all_apis() for probe in api.probes()]
    shared = [*_sampling(), *_tools(), *_responses_tools(), *_messages_tools()]
    shared += [*_structured(), *_pictures()]
    probes: dict[str, FeatureProbe] = {}
    for probe in own + shared:
        if probes.setdefault(probe.feature, probe) is not probe:
            raise UsageError(f"Two probes are for the feature {probe.feature!r}. Rename yours.")
    return probes
