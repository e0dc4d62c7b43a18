"""The words that every form of the report shares."""

import time
from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import get_args

from chaos.checks.base import Finding
from chaos.evaluate.causes import FindingGroup
from chaos.evaluate.strength import Strength
from chaos.evaluate.verdict import Skip, Totals, Verdict
from chaos.events import OUTCOMES, Simulator, Skipped
from chaos.state.answer_counts import ANY, FlawShare
from chaos.util.durations import format_duration, format_latency
from chaos.util.text import printable, shorten
from chaos.wire import Flaw

_LEFT_OUT = {
    "standin": "vLLM's model runner and sampler, the model and the GPU",
    "emulator": "a GPU, its libraries and its timing",
}
# For rich.
STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "error": "red",
    "warning": "yellow",
    "waived": "dim",
}
OUTCOME_MEANINGS = {
    "ok": "a whole answer that passed every check",
    "rejected": "an invalid request that was rightly refused, or load that the server shed",
    "abandoned": "the client left on purpose, or the run ended first",
    "excused": "harmed by an injected fault, or for another named reason",
    "failed": "went wrong with no excuse; a finding says how",
}
FLAWS: tuple[str, ...] = get_args(Flaw)


def faults_active(finding: Finding) -> str | None:
    """As "freeze-engine (3), no fault (1)". None where the signature says it all."""
    if finding.fault or not finding.faults:
        return None
    counts = finding.occurrences.most_common()
    return ", ".join(f"{fault or 'no fault'} ({count:,})" for fault, count in counts)


def label_of(finding: Finding) -> str:
    return "waived" if finding.waived else finding.severity


def why_it_fails(failing: Sequence[FindingGroup]) -> str:
    total, known = len(failing), sum(group.known is not None for group in failing)
    sentence = f"{counted(total, 'cause')} fail{'s' * (total == 1)} this run."
    if not known:
        return sentence
    who = f"{known} of them" if known < total else "It" if total == 1 else "All"
    what = "is a known vLLM defect" if known == 1 else "are known vLLM defects"
    return f"{sentence} {who} {what}."


def why_this_verdict(verdict: Verdict, groups: Sequence[FindingGroup]) -> list[str]:
    """A headline, and what backs it."""
    if verdict.verdict == "fail":
        failing = [group for group in groups if group.worst.fails(verdict.strict)]
        return [why_it_fails(failing), *filter(None, [waiver_hint(failing)])]
    if verdict.verdict == "inconclusive":
        return ["No finding fails this run, but a pass would mean little."]
    if verdict.preflight:
        return ["The scenario can run. A preflight says nothing about a release."]
    return ["No finding fails this run.", *strength_lines(verdict.strength)]


def known_line(group: FindingGroup) -> str | None:
    known = group.known
    return f"{known.id}, seen in vLLM {', '.join(known.releases)}." if known else None


def waiver_hint(failing: Sequence[FindingGroup]) -> str | None:
    """The reason is left for the user to give."""
    options = " ".join(f"--waive '{group.known.id}=REASON'" for group in failing if group.known)
    return f"To accept the known defects, pass {options}" if options else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def skip_lines(verb: str, skips: Iterable[Skip | Skipped]) -> Iterator[str]:
    """One line for all that were skipped for one reason."""
    names: dict[tuple[str, str], list[str]] = {}
    for skip in skips:
        names.setdefault((skip.kind, skip.reason), []).append(skip.name)
    for (kind, reason), own in names.items():
        yield f"{verb} the {kind}{'s' * (len(own) > 1)} {', '.join(own)}. {reason}"


def on_replica(url: str | None) -> str:
    return f" on {url}" if url else ""


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def clipped(text: str, limit: int) -> str:
    return shorten(printable(text), limit)


def utc(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at))


def latency_or_dash(seconds: float | None) -> str:
    return "-" if seconds is None else format_latency(seconds)


def strength_lines(strength: Strength) -> Iterator[str]:
    """What a pass shows."""
    if not strength.deaths_observed:
        yield "Deaths were not observed: a gateway could have hidden a restart."
        yield f"Faults excused requests for {strength.share_of_time_excused:.1%} of the time."
        return
    if (bound := strength.deaths_per_million_under) is not None:
        rounded = f"{bound:.2g}" if bound < 10 else f"{ceil(bound):,}"
        lasted = format_duration(3600 * strength.hours)
        yield (
            f"No unplanned death in {strength.requests:,} requests and {lasted}: "
            f"under {rounded} per million requests, at 95% confidence."
        )
    yield (
        f"Longest server lifetime: {format_duration(strength.longest_lifetime_seconds)}. "
        f"Faults excused requests for {strength.share_of_time_excused:.1%} of the time."
    )


def cache_lines(verdict: Verdict) -> Iterator[str]:
    if use := verdict.kv_cache:
        yield f"KV cache: up to {use.peak:.0%} in use, {counted(use.preemptions, 'preemption')}"
    if verdict.longest_sequence:
        yield f"Longest sequence answered: {verdict.longest_sequence:,} tokens"
    if (seen := verdict.speculation) and seen.draft_tokens:
        share = seen.accepted_tokens / seen.draft_tokens
        yield f"Speculation: {share:.0%} of {counted(seen.draft_tokens, 'draft token')} accepted"
    elif seen:
        yield "Speculation: none seen"


def simulator_lines(simulator: Simulator | None) -> Iterator[str]:
    if simulator is None:
        return
    yield f"This run used the {simulator.title}, so it did not test {_LEFT_OUT[simulator.name]}."
    if simulator.is_guessed:
        release = f"vLLM {simulator.vllm_version}" if simulator.vllm_version else "this vLLM"
        yield f"Its adapter for {release} was guessed, and may itself cause failures in the engine."


def simulator_name(simulator: Simulator | None) -> str | None:
    if simulator is None:
        return None
    return simulator.title + ", with a guessed adapter" * simulator.is_guessed


def excuse_lines(totals: Totals) -> Iterator[str]:
    if totals.excuses:
        yield "Excused: " + ", ".join(f"{name} {count:,}" for name, count in totals.excuses.items())
    if totals.retries:
        yield f"Retries on a kept connection that had just closed: {totals.retries:,}"


def outcomes_of(totals: Totals) -> str:
    return ", ".join(f"{getattr(totals, outcome):,} {outcome}" for outcome in OUTCOMES)


def answer_shares(verdict: Verdict) -> Iterator[tuple[str, int, dict[str, FlawShare]]]:
    """Each API, how many of its answers were judged, and the share of each flaw."""
    for api in sorted({row.api for row in verdict.answers}):
        own = [row for row in verdict.answers if row.api == api]
        shares = {flaw: FlawShare.of([row for row in own if row.flaw == flaw]) for flaw in FLAWS}
        yield api, sum(row.judged for row in own if row.flaw == ANY), shares


def out_of(share: FlawShare) -> str:
    return f"{share.flawed:,} of {share.judged:,}" if share.judged else "-"


def answer_lines(verdict: Verdict) -> Iterator[str]:
    for api, judged, shares in answer_shares(verdict):
        flaws = [f"{flaw} {out_of(share)}" for flaw, share in shares.items() if share.flawed]
        yield f"Answers judged, {api}: {judged:,} ({', '.join(flaws) or 'no flaws'})"
