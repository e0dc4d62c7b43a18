from collections.abc import Iterable, Iterator, Mapping
from random import Random
from typing import Annotated, Any

from msgspec import Meta

from chaos.protocol import Api, all_apis, api_at
from chaos.scenario import Section
from chaos.util.errors import UsageError
from chaos.util.text import shorten
from chaos.wire import Profile
from chaos.workloads import fields, prompts
from chaos.workloads.base import CHAT, Request, Session, Workload
from chaos.workloads.budget import answer_budget, has_room, most_tokens
from chaos.workloads.fields import Json
from chaos.workloads.images import IMAGES
from chaos.workloads.lora import ADAPTERS
from chaos.workloads.markers import new_marker
from chaos.workloads.own_records import Record
from chaos.workloads.own_store import RecordGroup, Records, records_of
from chaos.workloads.toolbox import can_be_sent_back

_TEMPLATE_TOKENS = 100
_MODELS_NAMED = 5


class Own(Workload):
    name = "own"
    sends_users_text = True
    summary = "Your prompts or requests, from text, CSV, JSON Lines, a batch file or ShareGPT."
    adapts_to = ("system-role",)
    is_built_for_replay = False

    class Options(Section, frozen=True):
        file: str = ""
        max_tokens: Annotated[int, Meta(ge=1)] = 256
        markers: bool = True
        # By default, a body keeps a model that is an adapter of the one under test.
        keep_model: bool | None = None
        allow_refusals: bool = False

        def __post_init__(self) -> None:
            if not self.file:
                raise UsageError(
                    'The workload own needs --prompts FILE, or file = "..." under [workloads.own].'
                )
            records_of(self.file)

    @classmethod
    def features_to_try(cls, options: Mapping[str, Any]) -> Iterable[str]:
        records = records_of(options["file"])
        apis = [api_at(path) for paths in records.routes for path in paths]
        apis += all_apis() if records.prompts else []
        names = [api.name for api in apis if _is_probed(api)]
        names += [IMAGES] * bool(records.pictures) + [ADAPTERS] * bool(records.models)
        return (*cls.adapts_to, *names)

    def __init__(self, profile: Profile, options: Mapping[str, Any]) -> None:
        super().__init__(profile, options)
        self._records: Records = records_of(self.options.file)
        self.compiles_grammars = self._records.has_constraints
        self.sends_pictures = bool(self._records.pictures)
        # Chat or completions, and on a server that generates no text, what it has instead.
        served = [api for api in all_apis() if api.name in profile.features and api.liveness_rank]
        usual = api_at(fields.chat_or_completions(profile))
        self._for_prompts = usual if usual.name in profile.features else next(iter(served), usual)
        for paths, share in self._records.routes.items():
            if not self._served(paths):
                self._refuse(share, f"It is a request for {paths[0]}, which this server refuses.")
        if self._records.pictures and IMAGES not in profile.features:
            self._refuse(self._records.pictures, "It has a picture, which this server refuses.")

    def left_out(self) -> Iterator[tuple[str, str]]:
        records, model = self._records, self.profile.model
        for paths, share in records.routes.items():
            if others := [path for path in paths if path != self._path(paths)]:
                reason = f'Without a "url" that says which, {share} to {self._path(paths)}.'
                yield " or ".join(others), reason
        if records.prompts and not self._for_prompts.budget_fields:
            reason = f"The server generates no text, so {records.prompts} to "
            yield "chat", f"{reason}{self._for_prompts.path}."
        replaced = [name for name in records.models if name != model and not self._keeps(name)]
        for name in replaced[:_MODELS_NAMED]:
            reason = f"So {records.models[name]} to {model}. Set keep_model = true to keep it."
            yield f"the model {shorten(name, 100)}", reason
        if more := len(replaced[_MODELS_NAMED:]):
            yield "further models", f"The requests for at least {more} more go to {model} too."

    def session(self, rng: Random) -> Session:
        record = self._records[rng.randrange(len(self._records))]
        if record.turns and not self._for_prompts.budget_fields:
            yield self._request(self._for_prompts.path, self._for_prompts.prompt(record.turns[0]))
        elif record.turns:
            yield from self._converse(rng, record)
        else:
            path = self._path(record.paths)
            body = {k: v for k, v in record.body.items() if k != "model" or self._keeps(v)}
            yield self._request(path, api_at(path).leave_no_trace(body))

    def _served(self, paths: Iterable[str]) -> list[str]:
        """The probes say nothing of another spelling of a path, which a gateway may have."""
        apis = {path: api_at(path) for path in paths}
        return [
            path
            for path, api in apis.items()
            if api.name in self.profile.features or api.path != path or not _is_probed(api)
        ]

    def _path(self, paths: tuple[str, ...]) -> str:
        return (self._served(paths) or paths)[0] if paths[1:] else paths[0]

    def _keeps(self, model: object) -> bool:
        """Any other model of a gateway's is not under test, so it gets no load unasked."""
        if self.options.keep_model is None:
            return model in self.profile.media.models
        return bool(self.options.keep_model)

    def _refuse(self, share: RecordGroup, problem: str) -> None:
        # The probes went to the model under test, and another model may take it.
        is_for_others = self.options.keep_model and self._records.models.keys() - {
            self.profile.model
        }
        if not (self.options.allow_refusals or is_for_others):
            advice = "Take such records out, or set allow_refusals = true."
            raise UsageError(f"{self.options.file}, line {share.first_line}: {problem} {advice}")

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


def _is_probed(api: Api) -> bool:
    return any(probe.feature == api.name for probe in api.probes())
