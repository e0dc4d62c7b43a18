"""Saves a bundle at a finding's first occurrences, and at every unplanned death or hang."""

import json
import platform
import re
import shutil
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

import anyio

from chaos import __version__, events
from chaos.checks.base import Finding
from chaos.config.secrets import hide_keys
from chaos.monitors.recorder import next_tick
from chaos.run.snapshot import Snapshot, firings_before
from chaos.run.target_run import TargetRun
from chaos.store.bundle import Bundle, Environment, write_bundle
from chaos.store.log_copy import make_room
from chaos.store.masking import without_prompts
from chaos.triage import RootCause
from chaos.util import clock
from chaos.wire import Profile

BUNDLES_A_SIGNATURE = 2
# Of a whole run. Deaths and hangs may use twice as much, so that they always find room.
MAX_BUNDLES, MAX_BYTES = 100, 128 * 1024 * 1024
_LEAST_FREE_DISK = 64 * 1024 * 1024
_LOG_BYTES, _SAMPLES, _INTERVAL = 64 * 1024, 60, 2 * clock.TICK


class Bundler:
    def __init__(self, run: TargetRun, folder: Path) -> None:
        recorder = self._recorder = run.recorder
        self._settings, self._link, self._api = run.settings, run.link, run.target.api
        self._history, self._log = recorder.history, run.log
        self._folder = folder / "bundles"
        self._samples: deque[events.ServerSample] = deque(maxlen=_SAMPLES)
        self._resources: events.ResourceSample | None = None
        self._outage: Snapshot | None = None
        self._rest_began = 0.0
        self._troubles: dict[str, events.Trouble] = {}
        self._logged: dict[str, events.Logged] = {}
        self._counts = {
            finding.signature: finding.count for finding in recorder.evaluator.findings()
        }
        self._saved = Counter(dict.fromkeys(recorder.evaluator.bundles, BUNDLES_A_SIGNATURE))
        # The evidence that led each finding at its last bundle.
        self._leading = {one.signature: one.evidence[:1] for one in recorder.evaluator.findings()}
        self._turn = anyio.Lock()
        recorder.listeners.append(self._observe)

    async def keep_saving(self) -> None:
        while True:
            await next_tick(_INTERVAL)
            await self.catch_up()

    async def catch_up(self, at_the_end: bool = False) -> None:
        if at_the_end:
            self._link.tally(final=True)
        async with self._turn:
            # At once, though its finding may come only when the server is back.
            if self._outage:
                await self._outage.recall(self._link, self._api)
            for finding, snapshot in self._due():
                await snapshot.recall(self._link, self._api)
                self._save(finding, snapshot)

    def finish(self) -> None:
        """For an outage that only the end of the run made a finding."""
        for finding, snapshot in self._due():
            if snapshot.requests is not None:
                self._save(finding, snapshot)

    def _observe(self, event: events.Event) -> None:
        match event:
            case events.ServerSample():
                self._samples.append(event)
            case events.ResourceSample():
                self._resources = event
            case events.Tally():
                self._troubles = {one.signature: one for one in event.troubles} | self._troubles
            case events.QuietPoint() if event.state not in ("idle", "shared"):
                self._rest_began = event.at - event.waited
            case events.Logged():
                self._logged[event.incident.signature] = event
            case events.Aftermath() if outage := self._history.outage:
                self._outage = self._snapshot(outage.began, outage.cause, is_outage=True)

    def _due(self) -> list[tuple[Finding, Snapshot]]:
        due = []
        for finding in self._recorder.evaluator.findings():
            signature = finding.signature
            is_new = finding.count > self._counts.get(signature, 0)
            self._counts[signature] = finding.count
            is_wanted = self._saved[signature] < BUNDLES_A_SIGNATURE or _is_grave(finding)
            is_wanted |= self._has_another_cause(finding)
            trouble = self._troubles.get(signature)
            is_anonymous = trouble is not None and not trouble.request and self._saved[signature]
            if is_new and is_wanted and not is_anonymous and finding.declared.replay != "never":
                due.append((finding, self._snapshot_of(finding)))
        self._troubles, self._logged = {}, {}
        return due

    def _has_another_cause(self, finding: Finding) -> bool:
        """Only an occurrence that lacks a known defect's trigger takes the lead."""
        leading = self._leading.get(finding.signature)
        return bool(leading) and leading != finding.evidence[:1]

    def _snapshot_of(self, finding: Finding) -> Snapshot:
        lost, outages = self._outage, self._history.outages
        replay = finding.declared.replay
        if replay == "outage" and lost and outages and lost.at >= outages[-1].began:
            return lost
        if trouble := self._troubles.get(finding.signature):
            snapshot = self._snapshot(trouble.at or finding.last_at)
            snapshot.offender = trouble.request
            return snapshot
        if logged := self._logged.get(finding.cause):
            return self._snapshot(logged.at, logged.incident.root_cause)
        # By the time that a server has failed to come to rest, the cause is long past.
        snapshot = self._snapshot(
            self._rest_began if replay in ("idle", "drop") else finding.last_at
        )
        if replay == "drop":
            # It is about the long request that we dropped ourselves.
            is_streamed = "stream" in finding.detail
            dropped = [one for one in self._api.recent if one.socket_fault]
            alike = [f for f in dropped if bool(json.loads(f.body).get("stream")) == is_streamed]
            snapshot.offender = alike[-1].name if alike else ""
        return snapshot

    def _snapshot(
        self, at: float, cause: RootCause | None = None, is_outage: bool = False
    ) -> Snapshot:
        history = self._history
        since = history.up_since if history.up_since and history.up_since < at else 0.0
        log, faults = self._log.tail[-_LOG_BYTES:], firings_before(at, since, history)
        return Snapshot(
            at, is_outage, since, log, list(self._samples), self._resources, faults, cause
        )

    def _save(self, finding: Finding, snapshot: Snapshot) -> None:
        """The finding stands whether or not its bundle can be written."""
        with suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            sizes = [file.stat().st_size for file in self._folder.iterdir()]
            # Warnings come by the dozen, and must leave room for errors.
            allowance = 2 if _is_grave(finding) else 1 if finding.severity == "error" else 0.5
            if len(sizes) >= allowance * MAX_BUNDLES or sum(sizes) >= allowance * MAX_BYTES:
                return
            make_room(self._folder.parent)
            if shutil.disk_usage(self._folder).free < _LEAST_FREE_DISK:
                return
            words = re.sub(r"[^a-z0-9]+", "-", finding.signature.lower())[:70].strip("-")
            path = self._folder / f"{len(sizes) + 1:03}-{words}.json"
            write_bundle(path, self._bundle(finding, snapshot), self._settings.redactor)
            self._saved[finding.signature] += 1
            name, is_other = f"bundles/{path.name}", self._has_another_cause(finding)
            self._leading[finding.signature] = finding.evidence[:1]
            self._recorder.record(
                events.BundleSaved(clock.now(), finding.signature, name, is_other)
            )

    def _bundle(self, finding: Finding, snapshot: Snapshot) -> Bundle:
        settings, load, requests = self._settings, self._history.load, snapshot.requests or []
        options, used = settings.options, {request.workload for request in requests}
        bundle = Bundle(
            finding=finding,
            root_cause=snapshot.cause,
            environment=Environment(
                __version__,
                platform.python_version(),
                platform.platform(),
                settings.endpoint.url,
                load.server_version if load else None,
                hide_keys(options.server_command),
                options.standin,
                options.vllm_python,
                options.emulator,
                hide_keys(settings.command),
            ),
            requests=self._history.total(),
            faults_fired=dict(self._history.faults_fired),
            profile=self._link.plan.profile if self._link.plan else Profile(self._api.model),
            timeouts=settings.scenario.timeouts,
            workloads=[choice for choice in settings.scenario.workloads if choice.name in used],
            log=snapshot.log.decode(errors="replace"),
            metrics=snapshot.metrics,
            resources=snapshot.resources,
            faults=snapshot.faults,
            flights=requests,
        )
        return without_prompts(bundle) if options.omit_prompts else bundle


def _is_grave(finding: Finding) -> bool:
    return finding.declared.loses_server and not finding.waived
