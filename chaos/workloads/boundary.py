from collections.abc import Mapping
from functools import cached_property
from random import Random
from typing import Any, ClassVar

from chaos.protocol import api_at
from chaos.protocol.pooling import POOLING_APIS, PoolingApi
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.all_edges import all_edges
from chaos.workloads.base import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    TEXT_APIS,
    Request,
    Session,
    Turn,
    Verify,
    Workload,
)
from chaos.workloads.edge_order import Turns, Walk
from chaos.workloads.edges import ANSWER_TOKENS, Edge, merged
from chaos.workloads.known_fields import KNOWN_NAMES
from chaos.workloads.markers import new_marker
from chaos.workloads.sampling import KNOBS

# Most edges take a server no time to refuse.
_EDGES_A_SESSION = 12
_ORDINARY_SHARE, _ORDINARY_TOKENS = 0.3, 32
# After this many kinds of fatal value, a field's value no longer seems to matter.
_FATAL_KINDS_A_FIELD = 3
# An edge that is larger, and is answered, is sent again with these.
_SMALL = 64
_COMPANIONS = ("top_k", "top_p", "seed", "repetition_penalty", "frequency_penalty", "bad_words")


class Boundary(Workload):
    name = "boundary"
    summary = (
        "Every field with empty, extreme and invalid values. Each must get a 4xx or an answer."
    )
    needs_one_of = (*TEXT_APIS, *(api.name for api in POOLING_APIS))
    uses: ClassVar[tuple[str, ...]] = ("responses",)
    adapts_to: ClassVar[tuple[str, ...]] = ("structured-fields", "guided-fields", "tools", "images")
    disruptive = True
    compiles_grammars = True
    surveys_inputs = True

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        super().__init__(profile, options)
        # By name and API, whether it was answered the last time.
        self._works: dict[tuple[str, str], bool] = {}

    def session(self, rng: Random) -> Session:
        if self._turns.should_probe():
            # A server that is going down would use up edges without testing them.
            path = fields.plain_api(rng, self.profile)
            if (yield Request(path, api_at(path).request("Hi", 1))):
                self._turns.note_answer()
            return
        if rng.random() < _ORDINARY_SHARE:
            # It shares its steps with the other users' edges.
            if (yield self._ordinary(rng)):
                self._turns.note_answer()
            return
        for _ in range(_EDGES_A_SESSION):
            if self._turns.is_in_doubt:
                return
            edge = self._turns.next(self.place.rank, self.place.workers)
            # A pair tells something new only if each of its options works by itself.
            options = [self._on_api(name, edge.path) for name in edge.parts]
            for option in options:
                if (option.name, option.path) not in self._works:
                    yield from self._send(rng, option)
            if all(self._works[option.name, option.path] for option in options):
                yield from self._send(rng, edge)

    def put_back(self, request: Request, may_be_down: bool = False) -> None:
        by_api = self._edges.get(request.edge, [])
        for edge in (edge for edge in by_api if edge.path == request.path):
            self._turns.put_back(edge, may_be_down)

    def is_set_aside(self, edge: str) -> bool:
        fatal = self.place.fatal_edges
        if not fatal or edge in fatal or edge not in self._edges:
            return edge in fatal
        own = self._edges[edge][0]
        known = [self._edges[name][0] for name in fatal if name in self._edges]
        return _is_bound_to_kill(own, known) or any(map(self.is_set_aside, own.parts))

    def check_for(self, request: Request, earlier: list[Turn]) -> Verify | None:
        """There is none. Without this, a replay would look for one by running a session."""
        return None

    @cached_property
    def _edges(self) -> dict[str, list[Edge]]:
        return all_edges(self.profile)

    @cached_property
    def _turns(self) -> Turns:
        return Turns(Walk(self._edges, self.place.seed))

    def _on_api(self, name: str, path: str) -> Edge:
        return next(edge for edge in self._edges[name] if edge.path == path)

    def _send(self, rng: Random, edge: Edge) -> Session:
        answer = yield self._request(rng, edge)
        self._works[edge.name, edge.path] = answer is not None
        if answer:
            self._turns.note_answer()
        if answer and edge.size > _SMALL and edge.path in (CHAT, COMPLETIONS):
            yield self._request(rng, edge, is_mixed=True)

    def _ordinary(self, rng: Random) -> Request:
        profile = self.profile
        path = fields.plain_api(rng, profile)
        if isinstance(api := api_at(path), PoolingApi):
            return Request(path, api.prompt(prompts.words(rng, 8)))
        body = fields.asking(path, prompts.prompt(rng, profile)) | prompts.streamed()
        body["max_tokens"] = min(_ORDINARY_TOKENS, max(1, profile.context_length // 4))
        body["temperature"] = rng.choice((0, 1))
        return Request(path, body | fields.logprobs(rng, profile, path, share=0.5))

    def _request(self, rng: Random, edge: Edge, is_mixed: bool = False) -> Request:
        """`is_mixed`: beside sampling options, since some limits hold only where those act."""
        text = prompts.repeat_order(rng, new_marker(rng))
        plain = api_at(edge.path).request(text, ANSWER_TOKENS)
        if not isinstance(api_at(edge.path), PoolingApi):
            is_response = edge.path == RESPONSES
            plain |= {"stream": rng.random() < 0.5} if is_response else fields.delivery(rng, 0.5)
            # A greedy request would never reach most of the sampler.
            plain["temperature"] = 1
        if is_mixed:
            plain |= {name: KNOBS[name](rng, self.profile) for name in _COMPANIONS}
            plain["min_tokens"] = 1
        body = merged(plain, edge.make())
        names = {name.partition(".")[0] for name in edge.field.split("+")} & body.keys()
        # Without a tool parser, Responses takes tools and promises nothing about them.
        has_idle_tools = "tools" in body and "tools" not in self.profile.features
        return Request(
            edge.path,
            body,
            invites_refusal=True,
            is_invalid=True,
            edge=edge.name,
            has_unknown_reply=has_idle_tools or not names <= KNOWN_NAMES,
        )


def _is_bound_to_kill(edge: Edge, fatal: list[Edge]) -> bool:
    """One fatal edge may be a single unlucky value. More of them show a pattern."""
    of_field = [other for other in fatal if other.field == edge.field]
    sizes = [other.size for other in of_field if edge.series and other.series == edge.series]
    return (
        (len(sizes) > 1 and edge.size > min(sizes))
        or len({other.series or other.name for other in of_field}) >= _FATAL_KINDS_A_FIELD
        or any(sum(part in other.parts for other in fatal) > 1 for part in edge.parts)
    )
