import json
from random import Random
from typing import Any, NamedTuple

from chaos.text import shorten
from chaos.workloads import edges, fields, prompts, toolbox
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES, Request, Session, Workload
from chaos.workloads.constraints import Constraint
from chaos.workloads.edges import FLAGS, FLOATS, ID_LISTS, INTEGERS, TEXT_LISTS, TEXTS
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker

# -1 asks for the whole vocabulary at every position.
_LOGPROB_COUNTS = [count for count in INTEGERS if count != -1] + [21]
_EVERYWHERE: dict[str, list[Any]] = {
    **dict.fromkeys(("temperature", "top_p", "repetition_penalty"), FLOATS),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), FLOATS),
    **dict.fromkeys(("top_k", "seed", "priority"), INTEGERS),
    **dict.fromkeys(("model", "user", "cache_salt", "request_id"), TEXTS),
    "stop": TEXTS + TEXT_LISTS,
    "logit_bias": edges.BIASES,
}
_CHOICES: dict[str, list[Any]] = {
    **_EVERYWHERE,
    **dict.fromkeys(("max_tokens", "min_tokens", "truncate_prompt_tokens"), INTEGERS),
    **dict.fromkeys(("stop_token_ids", "allowed_token_ids"), ID_LISTS),
    **dict.fromkeys(("echo", "ignore_eos", "add_special_tokens", "skip_special_tokens"), FLAGS),
    "min_p": FLOATS,
    "n": edges.SMALL_COUNTS,
    "prompt_logprobs": _LOGPROB_COUNTS,
    "bad_words": TEXT_LISTS,
    "stream_options": [{"include_usage": None}, {"continuous_usage_stats": True}],
    "response_format": [{"type": kind} for kind in ("", "text", "json_schema", "structural_tag")],
}
FIELDS: dict[str, dict[str, list[Any]]] = {
    CHAT: {
        **_CHOICES,
        **dict.fromkeys(("continue_final_message", "add_generation_prompt"), FLAGS),
        "messages": edges.MESSAGES,
        "max_completion_tokens": INTEGERS,
        "top_logprobs": _LOGPROB_COUNTS,
        "tool_choice": ["required", "auto", {"type": "function", "function": {"name": "absent"}}],
        "reasoning_effort": TEXTS[:3],
    },
    COMPLETIONS: {
        **_CHOICES,
        "prompt": TEXTS + TEXT_LISTS + ID_LISTS + [[[5], []], [5, "a"]],
        "logprobs": _LOGPROB_COUNTS,
        "suffix": TEXTS[:3],
    },
    RESPONSES: {
        **_EVERYWHERE,
        **dict.fromkeys(("instructions", "previous_response_id"), TEXTS),
        **dict.fromkeys(("max_output_tokens", "max_tool_calls"), INTEGERS),
        "input": TEXTS + edges.MESSAGES,
        "top_logprobs": _LOGPROB_COUNTS,
        "tool_choice": ["required", {"type": "function", "name": "absent"}],
    },
}
_LONGEST_PROMPT = 300_000
_EDGES_A_SESSION = 12
_LONGEST_VALUE = 120


class Edge(NamedTuple):
    name: str
    value: object
    # The fields that put it into a request.
    added: Json


class Boundary(Workload):
    name = "boundary"
    compiles_grammars = True
    summary = "Empty, extreme and invalid values. Each must get a 4xx or a valid answer."
    uses = ("responses",)
    adapts_to = ("structured-fields", "guided-fields")
    disruptive = True

    def session(self, rng: Random) -> Session:
        # There are over a thousand edges, and most take a server no time to refuse.
        for _ in range(_EDGES_A_SESSION):
            yield from self._one_edge(rng)

    def _one_edge(self, rng: Random) -> Session:
        path = fields.text_api(rng, self.profile)
        # The answer is short, in case an extreme limit on its length is accepted.
        text = prompts.repeat_order(rng, new_marker(rng))
        body = fields.asking(path, text) | {"max_tokens": 8} | fields.delivery(rng, 0.5)
        kinds = (self._field, self._constraint, self._tool, self._full_context)
        (kind,) = rng.choices(kinds, (70, 20, 8 * (path == CHAT), 1))
        if kind == self._full_context and path == CHAT:
            yield from self._full_chat(rng, body)
            return
        if kind == self._field and "responses" in self.profile.features and rng.random() < 0.2:
            path, body = RESPONSES, {"input": text, "max_output_tokens": 8, "store": False}
            body["stream"] = rng.random() < 0.5
        yield _request(path, body, kind(rng, path))

    def _field(self, rng: Random, path: str) -> Edge:
        name, values = rng.choice(list(FIELDS[path].items()))
        wrong = [v for v in edges.WRONG_TYPES if not (v == -1 and "logprobs" in name)]
        value = rng.choice(wrong if rng.random() < 0.15 else values)
        added = {name: value}
        if name == "top_logprobs" and path == CHAT:
            added["logprobs"] = rng.random() < 0.8
        elif name == "top_logprobs":
            added["include"] = ["message.output_text.logprobs"]
        return Edge(name, value, added)

    def _constraint(self, rng: Random, _: str) -> Edge:
        kind = rng.choice([*edges.CONSTRAINTS, "json-schema"])
        value = rng.choice(edges.CONSTRAINTS.get(kind, edges.SCHEMAS))
        return Edge(kind, value, Constraint(kind, value).fields(self.profile))

    def _tool(self, rng: Random, _: str) -> Edge:
        function = rng.choice(edges.FUNCTIONS)
        mode = rng.choice(("auto", "required", "named") if "name" in function else ("auto",))
        offer = toolbox.for_chat([{"name": None} | function], mode)
        offer["tools"] *= rng.choice((1, 1, 1, 0, 2))
        return Edge("tools", function if offer["tools"] else [], offer)

    def _full_context(self, rng: Random, _: str) -> Edge:
        length = self._near_the_limit(rng)
        return Edge(
            "prompt-length", length, {"prompt": fields.token_ids(rng, self.profile, length)}
        )

    def _full_chat(self, rng: Random, body: Json) -> Session:
        """A prompt of one token first, whose usage tells what the chat template adds."""
        short = yield Request(CHAT, body | fields.asking(CHAT, prompts.filler(rng, 1)))
        if short and short.usage:
            length = self._near_the_limit(rng)
            filler = prompts.filler(rng, length - (short.usage.prompt_tokens - 1))
            yield _request(CHAT, body, Edge("prompt-length", length, fields.asking(CHAT, filler)))

    def _near_the_limit(self, rng: Random) -> int:
        return min(self.profile.context_length, _LONGEST_PROMPT) + rng.choice(
            (-9, -8, -7, -1, 0, 1)
        )


def _request(path: str, body: Json, edge: Edge) -> Request:
    name = f"{edge.name}={shorten(json.dumps(edge.value), _LONGEST_VALUE)}"
    return Request(path, body | edge.added, invites_refusal=True, is_invalid=True, edge=name)
