"""Gives every request its one outcome.

A cut stream can be reported before the death that cut it. So a request that went wrong is held
until the server has been seen alive after it, or an outage or fault explains it.
"""

from collections import Counter, deque
from collections.abc import Mapping
from math import inf

from chaos.core.findings import MAX_EVIDENCE, MAX_SIGNATURES, OVERFLOW, FindingKind, signature_of
from chaos.core.known_defects import SharedTriggers
from chaos.events import Count, Outcome, Output, Tally, Trouble
from chaos.state.answer_counts import AnswerCounter
from chaos.state.cache_pressure import CACHE_FILL
from chaos.state.fleet import explain_by_replicas
from chaos.state.history import History
from chaos.state.request_kinds import LEFT_HANGING
from chaos.state.stalls import StallClassifier
from chaos.state.symptoms import SLOW_START, Symptom, left_hanging, symptoms_of, worst_of
from chaos.wire import Attempt, Batch

SETTLE_SECONDS = 2.0
WORKER_LOST = "worker-lost"
KEY_ROTATION = "key-rotation"
_REMEMBERED_PAUSES = 32
_MAX_TROUBLES_IN_A_TALLY = 50


class OutcomeClassifier:
    def __init__(self, history: History) -> None:
        self.stalls = StallClassifier()
        self._history = history
        self._held: list[tuple[Attempt, list[Symptom]]] = []
        self._tally = Tally(at=0)
        self._answers = AnswerCounter()
        self._counts: Counter[tuple[str, Outcome, str, str]] = Counter()
        self._troubles: dict[str, Trouble] = {}
        self._evidence_given: Counter[str] = Counter()
        self._triggers = SharedTriggers()
        self._pauses: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_PAUSES)
        self._key_changed_at = self._served_since = -inf

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    def note_pause(self, began: float, ended: float) -> None:
        """The controller did not run. A server whose output nobody reads comes to a halt."""
        self._pauses.append((began, ended))

    def note_key_change(self, at: float) -> None:
        self._key_changed_at = at

    def take(self, batch: Batch) -> None:
        """The batch's times must already be on the controller's clock."""
        tally = self._tally
        self.stalls.note_progress(batch.last_progress)
        tally.undelivered += batch.undelivered
        tally.in_flight, tally.lag = batch.in_flight, max(tally.lag, batch.lag)
        tally.first_token.merge(batch.first_token)
        tally.inter_token.merge(batch.inter_token)
        for attempt in batch.attempts:
            self._answers.add(attempt)
            _add_output(tally.output, attempt)
            tally.chunks += attempt.chunks
            tally.longest_sequence = max(tally.longest_sequence, attempt.tokens)
            if fault := attempt.socket_fault:
                tally.socket_faults[fault] = tally.socket_faults.get(fault, 0) + 1
            if attempt.exercised:
                tally.exercised[attempt.workload] = tally.exercised.get(attempt.workload, 0) + 1
            if attempt.case:
                tally.cases[attempt.case] = tally.cases.get(attempt.case, 0) + 1
            tally.retries += attempt.was_retried
            symptoms = [self._if_waited_in_vain(attempt, one) for one in symptoms_of(attempt)]
            if symptoms[-1].outcome == "ok":
                # One that took no step of the engine, such as a fetch, has passed nobody.
                if attempt.last_progress > attempt.started:
                    self.stalls.note_finished(attempt.started, attempt.ended, attempt.priority)
                self._served_since = max(self._served_since, attempt.started)
            if symptoms[-1].is_refused_key:
                attempt.sent = ""  # It says nothing about a key, and many may be held.
            if any(one.harm or one.is_refused_key for one in symptoms):
                self._held.append((attempt, symptoms))
            else:
                self._count(attempt, symptoms)

    def _if_waited_in_vain(self, attempt: Attempt, symptom: Symptom) -> Symptom:
        """We may give up on a silent request before its deadline. It is judged all the same."""
        is_given_up = attempt.end == "interrupted" and not (attempt.detail or attempt.was_slowed)
        is_silent = (
            attempt.ended - attempt.last_progress >= self._history.scenario.timeouts.stall / 2
        )
        if symptom.outcome == "abandoned" and is_given_up and is_silent:
            return symptom._replace(harm="stall")
        return symptom

    def write_off(self, lost: Mapping[str, int]) -> None:
        """Requests, by workload, whose worker vanished. Nobody saw how they ended."""
        for workload, requests in lost.items():
            self._counts[workload, "excused", WORKER_LOST, ""] += requests

    def settle(self, now: float, alive_at: float, final: bool = False) -> Tally:
        """`alive_at` is when the server was last seen to produce a token."""
        held, self._held = self._held, []
        for attempt, symptoms in held:
            if final or all(self._is_ripe(attempt, one, now, alive_at) for one in symptoms):
                self._count(attempt, [self._judge(attempt, one) for one in symptoms])
            else:
                self._held.append((attempt, symptoms))
        tally = self._tally
        tally.at, tally.answers = now, self._answers.take(now, final)
        tally.counts = [Count(*key[:3], requests, key[3]) for key, requests in self._counts.items()]
        tally.troubles = list(self._troubles.values())
        self._tally = Tally(at=0, in_flight=tally.in_flight)
        self._counts, self._troubles = Counter(), {}
        return tally

    def _is_ripe(self, attempt: Attempt, symptom: Symptom, now: float, alive_at: float) -> bool:
        ripe_at = attempt.ended + SETTLE_SECONDS
        if symptom.is_refused_key:
            scenario = self._history.scenario
            # A new key may reach its file well after the server has begun to want it.
            awaits_key = scenario.client.api_key_file and not self._had_old_key(attempt)
            is_late = now > attempt.ended + scenario.timeouts.first_token_limit
            return not awaits_key or is_late or self._served_since > ripe_at
        if not symptom.harm:
            return True
        outage = self._history.outages.at(attempt.ended)
        if now < ripe_at or (outage and outage.kind is None):
            return False
        return alive_at >= ripe_at or self._explain(attempt, symptom) is not None

    def _had_old_key(self, attempt: Attempt) -> bool:
        return attempt.started < self._key_changed_at + SETTLE_SECONDS

    def _judge(self, attempt: Attempt, symptom: Symptom) -> Symptom:
        if symptom.is_refused_key and self._had_old_key(attempt):
            return Symptom("excused", KEY_ROTATION)
        if not symptom.harm:
            return symptom
        return self._explain(attempt, symptom) or (
            self._judge_stall(attempt, symptom) if symptom.harm == "stall" else symptom
        )

    def _explain(self, attempt: Attempt, symptom: Symptom) -> Symptom | None:
        """The symptom as a fault or an outage accounts for it."""
        outage = self._history.outages.at(attempt.ended)
        stall = self._history.scenario.timeouts.stall
        if attempt.is_stale and symptom.harm != "stall":
            # Its deadlines leave the pause out, but nothing dates an error or a cut.
            return Symptom("excused", "tester-paused")
        if outage and not outage.injected_by:
            if outage.kind == "unreachable" or (not outage.kind and outage.may_be_the_network):
                # A broken path gives no answer, neither vLLM's nor a gateway's.
                was_answered = symptom.is_from_gateway or attempt.error
                return None if was_answered else Symptom("excused", "network")
            hanging = outage.kind == "death" and left_hanging(attempt, symptom, outage, stall)
            # No summary, since the outage is the one finding.
            return hanging or Symptom("failed", "outage")
        harms = {symptom.harm, *symptom.possible_harms}
        for window in reversed(self._history.faults.windows):
            fault = window.fired
            if self._reaches(fault.fault, attempt.workload) and window.excuses(attempt, harms):
                return Symptom("excused", fault.fault)
        if on_a_replica := explain_by_replicas(self._history, attempt, symptom):
            return on_a_replica
        if symptom.harm == "stall" and any(
            began < attempt.ended and attempt.last_progress < ended for began, ended in self._pauses
        ):
            return Symptom("excused", "tester-paused")
        return left_hanging(attempt, symptom, outage, stall) if outage else None

    def _reaches(self, fault: str, workload: str) -> bool:
        load = self._history.load
        return load is None or workload in load.excuses_only.get(fault, [workload])

    def _judge_stall(self, attempt: Attempt, symptom: Symptom) -> Symptom:
        since, until = attempt.last_progress, attempt.ended
        for silence in self._history.slow_starts:
            overlap = min(silence.at, until) - max(silence.at - silence.seconds, since)
            if overlap > (until - since) / 2:
                return Symptom("excused", SLOW_START)
        if symptom.outcome == "abandoned":
            limit = self._history.scenario.timeouts.first_token_limit
            is_overdue = until - since >= limit
            return self.stalls.classify_unfinished(attempt, symptom) if is_overdue else symptom
        by_priority = not (load := self._history.load) or load.may_schedule_by_priority
        judged = self.stalls.classify(attempt, symptom, by_priority)
        # Only a wait for its turn: a request that is stuck in a full cache is what a fill is for.
        if judged.outcome == "excused" and self._history.cache.was_filling(since, until):
            return Symptom("excused", CACHE_FILL)
        return judged

    def _count(self, attempt: Attempt, symptoms: list[Symptom]) -> None:
        noted = [self._note(attempt, one, one.kind) if one.kind else one for one in symptoms]
        worst = worst_of(noted)
        is_harmed = worst.kind is LEFT_HANGING or (worst.harm and not worst.is_self_made)
        fault = worst.during if is_harmed else None
        self._counts[attempt.workload, worst.outcome, worst.name, fault or ""] += 1
        self._tally.connection_failures += any(
            one.outcome == "failed" and one.harm in ("cut", "unreachable") and not one.is_self_made
            for one in noted
        )

    def _note(self, attempt: Attempt, symptom: Symptom, kind: FindingKind) -> Symptom:
        nearby = self._history.faults.at(attempt.ended, since=attempt.started)
        during = symptom.during or attempt.socket_fault or (nearby.fault if nearby else None)
        given, name = self._evidence_given, signature_of(kind.name, symptom.detail, symptom.fault)
        check = kind.check or "requests"
        is_tally_full = len(self._troubles) >= _MAX_TROUBLES_IN_A_TALLY
        is_run_full = len(given) >= MAX_SIGNATURES and name not in given
        if name not in self._troubles and (is_tally_full or is_run_full):
            kind = OVERFLOW[kind.severity]
            name = signature_of(kind.name, ["requests"])
            symptom = symptom._replace(name=name, summary="", detail=("requests",), fault=None)
        trouble = self._troubles.get(name) or Trouble(
            name,
            check,
            kind.severity,
            count=0,
            kind=kind.name,
            detail=symptom.detail,
            fault=symptom.fault,
            baseline_softens=kind.baseline_softens,
            covered_by=kind.covered_by,
        )
        self._troubles[name] = trouble
        trouble.count += 1
        if during:
            trouble.faults[during] = trouble.faults.get(during, 0) + 1
        evidence = _evidence(attempt)
        has_another_cause = self._triggers.add(name, evidence)
        if given[name] < MAX_EVIDENCE or has_another_cause:
            if not trouble.evidence or has_another_cause:
                trouble.summary, trouble.request = symptom.summary, attempt.name
                trouble.at = round(attempt.ended, 4)
            given[name] += 1
            trouble.evidence.append(evidence)
        return symptom._replace(during=during)


def _add_output(output: Output, attempt: Attempt) -> None:
    output.output_tokens += attempt.output_tokens
    if attempt.stream_gaps:
        output.stream_seconds += attempt.stream_seconds
        output.stream_tokens += attempt.output_tokens - 1
        output.stream_gaps += attempt.stream_gaps
    elif attempt.reply_seconds:
        output.reply_seconds += attempt.reply_seconds
        output.replies += 1


def _evidence(attempt: Attempt) -> str:
    heading = f"Request {attempt.name} ({attempt.workload}): status {attempt.status or 'none'}, "
    heading += f"{attempt.chunks} chunks in {attempt.ended - attempt.started:.1f} s, {attempt.end}"
    lines = [f"{heading} ({attempt.detail})" if attempt.detail else heading]
    lines += [violation.evidence for violation in attempt.violations]
    if attempt.error:
        lines.append(f"{attempt.error.type or 'Error'}: {attempt.error.message}")
    return "\n".join([*lines, attempt.sent])
