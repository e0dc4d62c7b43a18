"""Every edge that a server is sent: its fields' own, whole structures, prompt lengths and pairs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, combinations
from random import Random

from msgspec.structs import replace

from chaos.protocol import api_at
from chaos.protocol.pooling import POOLING_APIS
from chaos.wire import Profile
from chaos.workloads import edge_values as values
from chaos.workloads import fields, prompts, toolbox
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES
from chaos.workloads.constraints import Constraint
from chaos.workloads.edges import ANSWER_TOKENS, Edge, EdgeSpan, sizes, spelled
from chaos.workloads.field_edges import field_edges
from chaos.workloads.fields import Json
from chaos.workloads.known_fields import KNOWN_FIELDS
from chaos.workloads.media_edges import picture_edges, pooling_edges

MAX_PROMPT = 300_000
# Their pairs grow with the square, and a request is made of them anyway.
_MAX_OPTIONS = 80
_NO_OPTIONS = ("stream", "max_tokens", "max_completion_tokens", "max_output_tokens")


def all_edges(profile: Profile) -> dict[str, list[Edge]]:
    """By name, with one for each API that takes it."""
    edges: dict[str, dict[str, Edge]] = {}
    paths = [one for one in (CHAT, COMPLETIONS, RESPONSES) if api_at(one).name in profile.features]
    groups = [pooling_edges(profile, api) for api in POOLING_APIS if api.name in profile.features]
    groups += [_edges_of(profile, path) for path in (paths if paths or groups else [CHAT])]
    if "images" in profile.features:
        groups.append(picture_edges(profile))
    for edge in chain(*groups):
        by_path = edges.setdefault(edge.name, {})
        # One form's plain or extreme value may be a wrong type to another.
        held = by_path.get(edge.path)
        if held is None or edge.is_for_each_api or edge.stage.end < held.stage.end:
            by_path[edge.path] = edge
    return {name: list(by_path.values()) for name, by_path in edges.items()}


def _edges_of(profile: Profile, path: str) -> Iterator[Edge]:
    options = list(_usual_options(profile, path))
    yield from options
    usually_on = {field.name for field in KNOWN_FIELDS[path] if field.default}
    for field in profile.request_fields.get(path) or KNOWN_FIELDS[path]:
        if field.default is None and field.name in usually_on:
            field = replace(field, default=True)
        edges = list(field_edges(profile, path, field))
        yield from edges
        # Free text and whole objects are labels or structures, and no settings of the engine's.
        is_setting = field.kind in ("boolean", "integer", "number") or field.holder == "list"
        if is_setting and field.kind != "object" and "." not in field.name:
            options += edges[: field.name not in _NO_OPTIONS]
        elif field.kind == "integer":
            # One stands for all the numbers of its object, which it brings along.
            outer = field.name.partition(".")[0]
            options += edges[: not any(one.field.startswith(f"{outer}.") for one in options)]
    yield from _structures(profile, path)
    yield from _prompt_lengths(profile, path)
    for one, other in combinations(sorted(options[:_MAX_OPTIONS], key=lambda e: e.name), 2):
        if one.field != other.field:
            both, label = f"{one.field}+{other.field}", f"{one.label} and {other.label}"
            parts = (one.name, other.name)
            yield Edge(both, label, path, EdgeSpan.PAIRS, partial(_both, one, other), parts=parts)


def _both(one: Edge, other: Edge) -> Json:
    return one.make() | other.make()


def _given(
    path: str, field: str, value: object, body: Json, stage: EdgeSpan = EdgeSpan.VALUES
) -> Edge:
    return Edge(field, spelled(value), path, stage, body.copy)


def _usual_options(profile: Profile, path: str) -> Iterator[Edge]:
    """Those that a field's type does not suggest."""
    yield _given(path, "temperature", 0, {"temperature": 0}, EdgeSpan.FIRST)
    if path != RESPONSES:
        for constraint in (Constraint("regex", "[a-z]{9}"), Constraint("choice", ["a", "b"])):
            body = constraint.fields(profile)
            yield _given(path, constraint.kind, constraint.value, body, EdgeSpan.FIRST)
    if path == CHAT:
        forced = toolbox.for_chat([toolbox.CLOCK], "required")
        yield _given(path, "tool_choice", "required", forced, EdgeSpan.FIRST)


def _structures(profile: Profile, path: str) -> Iterator[Edge]:
    if path == COMPLETIONS:
        for prompt in ([[5], []], [5, "a"]):
            yield _given(path, "prompt", prompt, {"prompt": prompt})
    else:
        field = "messages" if path == CHAT else "input"
        for messages in values.MESSAGES:
            yield _given(path, field, messages, {field: messages})
    if path != RESPONSES:
        for kind, some in (*values.CONSTRAINTS.items(), ("json-schema", values.SCHEMAS)):
            for value in some:
                stage = EdgeSpan.EXTREMES if value in ("", [], {}) else EdgeSpan.VALUES
                yield _given(path, kind, value, Constraint(kind, value).fields(profile), stage)
    if path != COMPLETIONS:
        offer = toolbox.for_chat if path == CHAT else toolbox.for_responses
        for function in values.FUNCTIONS:
            for mode in ("auto", "required", "named") if "name" in function else ("auto",):
                body = offer([{"name": None} | function], mode)
                stage = EdgeSpan.VALUES if mode == "required" else EdgeSpan.REST
                yield _given(path, "tools", {mode: function}, body, stage)


def _prompt_lengths(profile: Profile, path: str) -> Iterator[Edge]:
    """Token ids give the exact length, so text waits for later where there are completions."""
    context = min(profile.context_length, MAX_PROMPT)
    is_exact = path == COMPLETIONS
    unit = "tokens" if is_exact else "tokens of text"
    for size, is_first in sizes(profile, [context - ANSWER_TOKENS], context + 1):
        if is_exact or size > profile.template_tokens:
            stage = EdgeSpan.FIRST if is_first else EdgeSpan.LENGTHS
            if not is_exact and "completions" in profile.features:
                stage = EdgeSpan.VALUES if size >= context - ANSWER_TOKENS - 1 else EdgeSpan.REST
            make = partial(_prompt_of, profile, path, size)
            yield Edge("prompt-length", f"{size} {unit}", path, stage, make, unit, size)


def _prompt_of(profile: Profile, path: str, size: int) -> Json:
    rng = Random(size)
    if path == COMPLETIONS:
        return {"prompt": fields.token_ids(rng, profile, size)}
    text = prompts.filler(rng, size - profile.template_tokens)
    return fields.asking(path, text)
