"""What a report says, whatever its form. Its size is bounded here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from chaos.checks.base import Finding
from chaos.core.known_defects import KnownDefect
from chaos.evaluate.causes import FindingGroup, group_by_cause, rank
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import Verdict
from chaos.events import RunStarted
from chaos.report.commands import replay_command, soak_command
from chaos.report.integrity import integrity_lines
from chaos.report.timeline import Timeline
from chaos.report.words import (
    cache_lines,
    clipped,
    counted,
    excuse_lines,
    faults_active,
    known_line,
    label_of,
    latency_or_dash,
    simulator_lines,
    simulator_name,
    utc,
    why_this_verdict,
)
from chaos.util.durations import format_duration
from chaos.util.text import printable

MAX_FINDINGS, _MAX_DOUBTS = 300, 30
# In characters. Escaping can make a text five times as long.
_ALL_EVIDENCE, _LONGEST_TEXT, _LONGEST_NAME, _LONGEST_COMMAND = 500_000, 500, 200, 4000


@dataclass
class FindingEntry:
    """A finding as it is shown."""

    finding: Finding
    # From 1, over all causes.
    number: int
    label: str
    signature: str
    summary: str
    fails: bool
    details: list[tuple[str, str]]
    evidence: list[str]
    # None without a bundle. The run's own command then stands in.
    replay: str | None
    shrink: str | None


@dataclass
class CauseEntry:
    """A cause as it is shown."""

    title: str
    known: KnownDefect | None
    # What it means, and the next step.
    details: dict[str, str]
    # The worst first.
    entries: list[FindingEntry]


@dataclass
class Report:
    verdict: Verdict
    # Only its histories are used, so it need not have any checks.
    evaluator: Evaluator
    timeline: Timeline
    folder: Path
    # How this verdict came about, if it is not simply the run's own.
    notes: Sequence[str] = ()

    @property
    def started(self) -> RunStarted:
        return self.evaluator.replica(0).history.started

    @property
    def ended_at(self) -> float:
        return max(history.now for history in self.evaluator.histories)

    @property
    def title(self) -> str:
        return f"{'Preflight: ' * self.verdict.preflight}{self.verdict.verdict.upper()}"

    @property
    def subject(self) -> str:
        verdict = self.verdict
        version = f" on vLLM {verdict.server_version}" if verdict.server_version else ""
        what = f"{verdict.model or 'No model'}{version}, scenario {verdict.scenario}"
        return clipped(what, _LONGEST_TEXT)

    @cached_property
    def groups(self) -> list[FindingGroup]:
        return group_by_cause(self.verdict.findings)

    @property
    def failing(self) -> list[FindingGroup]:
        return [group for group in self.groups if group.worst.fails(self.verdict.strict)]

    @property
    def why(self) -> list[str]:
        return why_this_verdict(self.verdict, self.groups)

    @property
    def doubts(self) -> list[str]:
        return [clipped(doubt, _LONGEST_TEXT) for doubt in self.verdict.all_doubts[:_MAX_DOUBTS]]

    @property
    def remarks(self) -> list[str]:
        """What to bear in mind, whatever the verdict."""
        verdict = self.verdict
        lines = *simulator_lines(verdict.simulator), *excuse_lines(verdict.totals)
        return [*self.doubts, *map(printable, lines), *verdict.continuity.lines()]

    @property
    def coverage(self) -> list[str]:
        """How far the load took the server, and what wrong answers could have been seen."""
        return [*cache_lines(self.verdict), *integrity_lines(self.verdict)]

    @cached_property
    def command(self) -> str:
        return clipped(soak_command(self.started), _LONGEST_COMMAND)

    @cached_property
    def causes(self) -> list[CauseEntry]:
        causes, numbers = [], count(1)
        for group in self.groups:
            if shown := [finding for finding in group.findings if id(finding) in self._evidence]:
                texts = {
                    "Known defect": known_line(group),
                    "Meaning": group.meaning,
                    "Next step": group.next_step,
                }
                details = {name: clipped(t, _LONGEST_TEXT) for name, t in texts.items() if t}
                entries = [self._entry(finding, group, next(numbers)) for finding in shown]
                title = clipped(group.title, _LONGEST_TEXT)
                causes.append(CauseEntry(title, group.known, details, entries))
        return causes

    @cached_property
    def _evidence(self) -> dict[int, list[str]]:
        """By the identity of each finding that is shown, which are the worst."""
        findings = sorted(self.verdict.findings, key=rank)[:MAX_FINDINGS]
        kept: dict[int, list[str]] = {}
        room = _ALL_EVIDENCE
        for finding in findings:
            # Each leaves room for those after it, and gets at least an even share.
            share = max(room // 10, room // (len(findings) - len(kept)))
            each = share // max(1, len(finding.evidence))
            kept[id(finding)] = [clipped(text, each) for text in finding.evidence if each > 1]
            room -= sum(map(len, kept[id(finding)]))
        return kept

    @property
    def figures(self) -> list[tuple[str, str, str]]:
        """Each with its name and a remark."""
        verdict, totals = self.verdict, self.verdict.totals
        cancelled, planned = totals.cancelled_errors, self.started.scenario.duration
        share = f"{100 * totals.failed / totals.requests:.2g}% of all" if totals.failed else ""
        figures = [
            (
                "Under load",
                format_duration(verdict.load_seconds),
                f"{format_duration(planned)} planned" if planned else "",
            ),
            ("Server down", format_duration(verdict.down_seconds), ""),
            ("Requests", f"{totals.requests:,}", f"{counted(totals.chunks, 'chunk')} checked"),
            ("Failed", f"{totals.failed:,}", share.replace("1e+02", "100")),
            (
                "Unplanned deaths",
                f"{totals.unplanned_deaths:,}",
                f"and {totals.injected_deaths:,} injected" if totals.injected_deaths else "",
            ),
            ("CancelledErrors", "not observed" if cancelled is None else f"{cancelled:,}", ""),
        ]
        for name, seconds in (
            ("First token", verdict.first_token_seconds),
            ("Between tokens", verdict.inter_token_seconds),
        ):
            median = f"p50 {latency_or_dash(seconds['p50'])}"
            figures.append((f"{name}, p99", latency_or_dash(seconds["p99"]), median))
        return figures

    @property
    def facts(self) -> Iterator[tuple[str, str]]:
        started, verdict = self.started, self.verdict
        for name, value in (
            ("Model", verdict.model),
            ("vLLM", verdict.server_version or "unknown"),
            ("In place of the GPU", simulator_name(verdict.simulator)),
            ("vllm-chaos", started.version),
            ("Server", ", ".join(replica.url for replica in verdict.replicas) or started.url),
            ("Scenario", verdict.scenario),
            ("Seed", verdict.seed),
            ("Started", utc(started.at)),
            ("Last event", utc(self.ended_at)),
            ("Observed", ", ".join(verdict.observed) or "only the responses"),
            ("Run folder", self.folder.absolute()),
        ):
            if value is not None:
                yield name, clipped(str(value), _LONGEST_COMMAND)

    def _entry(self, finding: Finding, group: FindingGroup, number: int) -> FindingEntry:
        cause = self.timeline.causes.get(finding.cause)
        is_said = group.known or finding.advice == group.next_step
        details = [
            ("Root cause", cause and f"{cause.type}: {cause.message}".rstrip(": ")),
            ("Raised at", cause and cause.frame),
            ("Provoked by", finding.fault),
            ("Came during", faults_active(finding)),
            ("Replica", finding.replica),
            ("Advice", None if is_said else finding.advice),
            ("Allowed", finding.allowance),
            ("Waived", finding.waiver_reason),
        ]
        starts = (history.started for history in self.evaluator.histories)
        started = next((s for s in starts if s.label == finding.replica), self.started)
        bundle = self.folder.absolute() / finding.bundle if finding.bundle else None
        replay, shrink = (
            clipped(replay_command(started, bundle, command), _LONGEST_COMMAND) if bundle else None
            for command in ("replay", "shrink")
        )
        return FindingEntry(
            finding,
            number,
            label_of(finding),
            clipped(finding.signature, _LONGEST_NAME),
            clipped(finding.summary, _LONGEST_TEXT),
            finding.fails(self.verdict.strict),
            [(name, clipped(text, _LONGEST_TEXT)) for name, text in details if text],
            self._evidence[id(finding)],
            replay,
            shrink,
        )
