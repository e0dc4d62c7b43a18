"""Finds the edge that took a server down, by sending the suspects again one at a time."""

import json
from collections.abc import Iterator
from itertools import count
from random import Random

from msgspec.structs import replace

from chaos import wire
from chaos.core.recorded_request import RecordedRequest
from chaos.events import FatalInput, Outage
from chaos.monitors.recorder import until
from chaos.run.snapshot import Snapshot
from chaos.run.target_run import TargetRun
from chaos.util import clock
from chaos.workloads import fields, prompts

# How long before and after an outage's first sign a request may have caused it.
_BEFORE, _AFTER = 3.0, 1.0
_MAX_UNANSWERED, _MAX_ANSWERED = 64, 16
_NEIGHBOUR_TOKENS, _NEIGHBOURS_LEAD = 12, 0.02
_FATAL_KINDS = ("death", "hang")


class FatalInputFinder:
    def __init__(self, plan: wire.Plan, run: TargetRun) -> None:
        self._plan = plan
        self._run = run
        self._api, self._link, self._history = run.target.api, run.link, run.history
        # The edge goes through a fleet's router, and may take down any replica.
        self._servers = run.replicas or [run]
        self._examined = self._newest
        self._numbers = count()

    @property
    def has_work(self) -> bool:
        """A server was lost by no fault, and the load goes on or is about to."""
        outage = self._newest
        is_new = outage is not None and outage is not self._examined
        return is_new and self._history.is_serving and _is_unplanned(outage)

    async def examine(self) -> None:
        """No fault may fire meanwhile. It may cost two more restarts."""
        outage = self._examined = self._newest
        assert outage is not None
        if not (suspects := await self._suspects(outage)):
            return
        self._link.set_pace(0, abandon=True)
        await self._await_every_server()
        # A server that ordinary requests take down would convict whichever edge came first.
        if await self._survives(suspects[0].workload, None):
            for suspect in suspects:
                if not await self._survives(suspect.workload, suspect):
                    if suspect is suspects[0] or await self._kills_a_fresh_server(suspect):
                        await self._convict(suspect)
                    break
        await self._await_every_server()

    @property
    def _newest(self) -> Outage | None:
        outages = (one.history.outages[-1] for one in self._servers if one.history.outages)
        return max(outages, key=lambda outage: outage.began, default=None)

    async def _await_every_server(self) -> None:
        await until(lambda: self._history.is_serving)
        while self._run.replicas and not await self._run.injector.gives_a_token():
            await until(lambda: self._history.is_serving)
        self._examined = self._newest

    async def _suspects(self, outage: Outage) -> list[RecordedRequest]:
        """The likeliest first: those in the server's own dump, then the last to arrive."""
        at, since = outage.began + _AFTER, outage.began - _BEFORE
        snapshot = Snapshot(at, True, since, b"", [], None, [], outage.cause)
        await snapshot.recall(self._link, self._api)

        def rank(request: RecordedRequest) -> tuple[bool, bool, float]:
            lead = -_AFTER - request.started
            return not request.is_in_dump, lead < 0, abs(lead)

        edges = sorted((request for request in snapshot.requests or () if request.edge), key=rank)
        answered = [f for f in edges if f.symptom in ("ok", "invited") and not f.is_in_dump]
        unanswered = [request for request in edges if request not in answered]
        return unanswered[:_MAX_UNANSWERED] + answered[:_MAX_ANSWERED]

    async def _survives(self, workload: str, suspect: RecordedRequest | None) -> bool:
        if self._newest is not self._examined:
            return False
        requests = list(self._neighbours(workload))
        if suspect:
            # Without its socket fault, or the input would be blamed for what a disconnect does.
            requests.append(
                replace(suspect, name=self._name(), started=_NEIGHBOURS_LEAD, socket_fault=None)
            )
        limit = self._plan.timeouts.first_token_limit
        worker = next(iter(self._link.pool.present), None)
        await self._link.ask(wire.Resend(0, requests, worker=worker), 2 * limit)
        for server in self._servers:
            if self._newest is self._examined and not (await server.target.api.one_token(limit)).ok:
                await self._await_news_of(server)
        return self._newest is self._examined

    async def _await_news_of(self, server: TargetRun) -> None:
        server.liveness.wanted_after = clock.now()
        await until(
            lambda: self._newest is not self._examined or not server.liveness.is_token_wanted
        )

    async def _kills_a_fresh_server(self, suspect: RecordedRequest) -> bool:
        """One that fails by chance, by wear or late does so during some suspect of a long row."""
        await self._await_every_server()
        return not await self._survives(suspect.workload, suspect)

    def _neighbours(self, workload: str) -> Iterator[RecordedRequest]:
        """Some inputs do harm only in a batch with requests that are not like them."""
        profile = self._plan.profile
        for temperature in (0, 1):
            rng = Random(name := self._name())
            path = fields.text_api(rng, profile)
            body = fields.asking(path, prompts.prompt(rng, profile)) | prompts.streamed()
            body |= {"max_tokens": _NEIGHBOUR_TOKENS, "temperature": temperature}
            body |= fields.logprobs(rng, profile, path, share=temperature)
            if not self._api.generates:
                pooling = self._api.liveness_api
                path, body = pooling.path, pooling.prompt(prompts.words(rng, 8))
            yield RecordedRequest(name, workload, path, json.dumps(self._api.whole_body(body)), 0.0)

    def _name(self) -> str:
        return f"{self._plan.seed}-retry-{self._history.resumes}.{next(self._numbers)}-0"

    async def _convict(self, suspect: RecordedRequest) -> None:
        outage = self._newest
        assert outage is not None
        await until(lambda: outage.kind)
        if _is_unplanned(outage):
            found = FatalInput(clock.now(), suspect.workload, suspect.edge, suspect.path)
            lost = next(one for one in self._servers if outage in one.history.outages)
            lost.recorder.record(found)
            if lost is not self._run:
                self._run.recorder.state.observe(found)


def _is_unplanned(outage: Outage | None) -> bool:
    return outage is not None and outage.kind in _FATAL_KINDS and not outage.injected_by
