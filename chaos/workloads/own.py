from collections.abc import Mapping
from random import Random
from typing import Annotated, Any

from msgspec import Meta

from chaos.protocol import api_at
from chaos.scenario import Section
from chaos.util.errors import UsageError
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.base import CHAT, Request, Session, Workload
from chaos.workloads.budget import answer_budget, has_room, most_tokens
from chaos.workloads.fields import Json
from chaos.workloads.markers import new_marker
from chaos.workloads.own_records import Record, records_of
from chaos.workloads.toolbox import can_be_sent_back

_TEMPLATE_TOKENS = 100


class Own(Workload):
    name = "own"
    sends_users_text = True
    summary = "Your prompts or requests, from JSON Lines, an OpenAI batch file or ShareGPT JSON."
    adapts_to = ("system-role", "responses")
    is_built_for_replay = False

    class Options(Section, frozen=True):
        file: str = ""
        max_tokens: Annotated[int, Meta(ge=1)] = 256
        markers: bool = True
        keep_model: bool = False
        allow_refusals: bool = False

        def __post_init__(self) -> None:
            if not self.file:
                raise UsageError('The workload own needs file = "..." under [workloads.own].')
            records_of(self.file)

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        super().__init__(profile, options)
        self._records = records_of(self.options.file)
        self.compiles_grammars = self._records.has_constraints
        for path, line in self._records.first_lines.items():
            name = api_at(path).name
            was_tried = name in ("chat", "completions", *self.adapts_to)
            is_lacking = was_tried and name not in profile.features
            if is_lacking and not self.options.allow_refusals:
                raise UsageError(
                    f"{self.options.file}, line {line}: It is a request for {path}, which this "
                    "server refuses. Take such records out, or set allow_refusals = true."
                )

    def session(self, rng: Random) -> Session:
        record = self._records[rng.randrange(len(self._records))]
        if record.turns:
            yield from self._converse(rng, record)
            return
        body = {k: v for k, v in record.body.items() if k != "model" or self.options.keep_model}
        yield self._request(record.path, body)

    def _converse(self, rng: Random, record: Record) -> Session:
        """The user's turns in order, with the server's own answers between them."""
        profile, (first, *later) = self.profile, record.turns
        path = fields.chat_or_completions(profile)
        budget = answer_budget(profile, self.options.max_tokens)
        if self.options.markers:
            # At the end, so that prefixes that the prompts share stay shared.
            first += f"\n\n(Reference {new_marker(rng)})"
        messages = []
        if record.system and "system-role" in profile.features:
            messages = [{"role": "system", "content": record.system}]
        elif record.system:
            first = f"{record.system}\n\n{first}"
        messages += prompts.user_says(first)
        settings = {"max_tokens": budget, **prompts.streamed()}
        settings |= fields.logprobs(rng, profile, path, share=0.5)
        asked = {"messages": messages} if path == CHAT else {"prompt": first}
        answer = yield self._request(path, asked | settings)
        for turn in later if path == CHAT else ():
            if answer is None or not can_be_sent_back(text := answer.choices[0].text):
                return
            added = [{"role": "assistant", "content": text}, *prompts.user_says(turn)]
            if not has_room(profile, answer, added, budget):
                return
            messages = messages + added
            body = {"messages": messages, **settings}
            answer = yield Request(path, body, invites_refusal=self.options.allow_refusals)

    def _request(self, path: str, body: Json) -> Request:
        limit = api_at(path).budget(body) or 0
        may_overflow = most_tokens(body) + _TEMPLATE_TOKENS + limit > self.profile.context_length
        return Request(path, body, invites_refusal=may_overflow or self.options.allow_refusals)
