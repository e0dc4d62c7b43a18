"""Tells Locust how the run stands: failures for its tables, and a view for its web UI."""

from collections.abc import Iterator, Sequence

from chaos import events, wire
from chaos.core.run_view import FaultRow, RunView, ServerRow
from chaos.evaluate.evaluator import Evaluator
from chaos.faults import FAULTS, SocketFault
from chaos.report.assessment import assess_so_far
from chaos.report.event_lines import outage_line
from chaos.report.fault_log import FaultLog
from chaos.report.first_token_chart import MAX_POINTS, first_token_chart
from chaos.report.timeline import Timeline
from chaos.report.words import clipped, counted, on_replica
from chaos.run.target_run import TargetRun
from chaos.util import clock
from chaos.util.durations import format_duration

# Seconds without a token, while requests wait, after which the page says so.
_NOTABLE_SILENCE = 3.0
_MAX_FINDINGS = 100


class LocustFeed:
    def __init__(self, evaluator: Evaluator, runs: Sequence[TargetRun]) -> None:
        self._evaluator, self._runs = evaluator, runs
        self._channel = runs[0].link.channel
        self._strict = runs[0].settings.options.strict
        self._faults, self._timeline = FaultLog(), Timeline(evaluator, MAX_POINTS)
        self._samples: dict[int, events.ServerSample] = {}
        self._failing: list[wire.FailureRow] = []
        self._channel.on_page_request = self._answer
        for run in runs if runs[0].target.serves_http else ():
            run.recorder.listeners.append(self._observe)

    @property
    def _is_over(self) -> bool:
        return all(run.history.ended for run in self._runs)

    def _observe(self, event: events.Event) -> None:
        if self._runs[0].settings.options.from_locust:
            self._faults.observe(event)
            self._timeline.observe(event)
        if isinstance(event, events.ServerSample):
            self._samples[event.replica] = event
        elif isinstance(event, events.Tally):
            self._send_failures(event.counts)
        elif self._is_over:
            self._send_failures([])
            if self._runs[0].settings.options.from_locust:
                self._channel.send(wire.Viewed(self._view()))

    def _answer(self, request: wire.PageRequest) -> None:
        if isinstance(request, wire.ViewAsked):
            self._channel.send(wire.Viewed(self._view()))
        elif self._faults.queue(request.fault):
            self._channel.asked_faults.append(request.fault)

    def _send_failures(self, counts: list[events.Count]) -> None:
        # Locust has counted the locustfile's own requests by itself.
        requests = [
            wire.FailureRow(count.workload, count.symptom, count.requests)
            for count in counts
            if count.outcome == "failed" and count.workload != wire.LOCUSTFILE
        ]
        failing = [
            wire.FailureRow(
                clipped(found.signature + on_replica(found.replica), 200),
                clipped(found.summary, 200),
                found.count,
            )
            for found in self._evaluator.findings()
            if found.fails(self._strict)
        ][:_MAX_FINDINGS]
        if requests or failing != self._failing:
            self._failing = failing
            self._channel.send(wire.Failures(requests, failing))

    def _view(self) -> RunView:
        is_over = self._is_over
        faults = self._faults.rows(self._when, is_over)
        return RunView(
            list(self._figures()),
            list(map(self._server, self._runs)),
            [*faults, *self._scheduled(is_over), *self._socket_faults(is_over)],
            assess_so_far(self._evaluator.findings(), self._strict),
            first_token_chart(self._timeline, clock.now()),
        )

    def _figures(self) -> Iterator[tuple[str, str]]:
        histories = [run.history for run in self._runs]
        if not any(history.load for history in histories):
            return
        lasted = format_duration(round(max(run.clock.elapsed for run in self._runs)))
        planned = histories[0].scenario.duration
        yield "Under load", f"{lasted} of {format_duration(planned)}" if planned else lasted
        for outcome in events.OUTCOMES:
            count = sum(history.total(outcome) for history in histories)
            if count or outcome in ("ok", "failed"):
                yield outcome.capitalize(), f"{count:,}"
        yield "Unplanned deaths", f"{sum(h.outages.unplanned_deaths for h in histories):,}"
        cancelled = sum(history.cancelled_errors.total() for history in histories)
        is_seen = any(history.sources.show_cancellations for history in histories)
        yield "CancelledErrors", f"{cancelled:,}" if is_seen else "not observed"

    def _server(self, run: TargetRun) -> ServerRow:
        history, liveness = run.history, run.liveness
        url = clipped(history.label, 200)
        now = history.ended.at if history.ended else clock.now()
        if last := history.outage:
            why = f"{last.cause.type}: {last.cause.message}" if last.cause else ""
            what = f"{outage_line(last)}, {format_duration(round(now - last.began))} ago."
            return ServerRow(url, "down", f"{what} {clipped(why or last.first_sign.detail, 200)}")
        if history.up_since is None:
            waited = format_duration(round(now - (history.started.at or now)))
            if run.recorder.state.listening:
                return ServerRow(url, "starting", f"It listens, but gave no token in {waited}.")
            if run.target.server.is_launched:
                return ServerRow(url, "starting", f"It was launched {waited} ago.")
            limit = format_duration(history.scenario.timeouts.startup_limit)
            advice = (
                f"If it seems to be starting, it gets {limit}. If the host is wrong, press Stop."
            )
            return ServerRow(
                url, "absent", f"No answer for {waited}. {advice * (not history.ended)}"
            )
        if not history.load:
            return ServerRow(url, "serving", "The tester is finding out what it supports.")
        silence = now - max(liveness.alive_at, history.load.at)
        if run.link.waiting and silence > _NOTABLE_SILENCE and not history.ended:
            waiting = counted(run.link.waiting, "open request")
            return ServerRow(
                url, "silent", f"No token for {format_duration(round(silence))}, with {waiting}."
            )
        return ServerRow(url, "serving", _gauges(self._samples.get(run.recorder.replica)))

    def _when(self, fired: events.FaultFired) -> str:
        since = format_duration(round(self._timeline.since_start(fired.at)))
        name = self._runs[fired.replica].settings.name or f"replica {fired.replica + 1}"
        return f"at {since}" + f", {name}" * (len(self._runs) > 1)

    def _scheduled(self, is_over: bool) -> Iterator[FaultRow]:
        for run in () if is_over else self._runs:
            if due := run.injector.upcoming:
                left = round(due.at - run.clock.elapsed)
                when = f"in {format_duration(left)}" if left > 0 else "due now"
                yield FaultRow(due.choice.name, "scheduled", when)

    def _socket_faults(self, is_over: bool) -> Iterator[FaultRow]:
        histories = [run.history for run in self._runs]
        for name in dict.fromkeys(name for h in histories if h.load for name in h.load.faults):
            if issubclass(FAULTS[name], SocketFault):
                struck = counted(
                    sum(history.faults_fired[name] for history in histories), "request"
                )
                yield FaultRow(
                    name, "over" if is_over else "active", "all run", f"It hit {struck}."
                )


def _gauges(sample: events.ServerSample | None) -> str:
    if sample is None or sample.running is None:
        return ""
    usage = sample.kv_usage if sample.fullest_kv is None else sample.fullest_kv
    cache = "" if usage is None else f", KV cache {usage:.0%} full"
    return f"{sample.running:,.0f} running, {sample.waiting or 0:,.0f} waiting{cache}."
