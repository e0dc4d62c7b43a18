"""The counts of flawed answers, by API."""

from collections.abc import Iterator
from typing import get_args

from chaos.evaluate.verdict import Verdict
from chaos.state.answer_counts import ANY, Share
from chaos.wire import Flaw

FLAWS: tuple[str, ...] = get_args(Flaw)


def answer_shares(verdict: Verdict) -> Iterator[tuple[str, int, dict[str, Share]]]:
    """Each API, how many of its answers were judged, and the share of each flaw."""
    for api in sorted({row.api for row in verdict.answers}):
        own = [row for row in verdict.answers if row.api == api]
        shares = {flaw: Share.of([row for row in own if row.flaw == flaw]) for flaw in FLAWS}
        yield api, sum(row.judged for row in own if row.flaw == ANY), shares


def out_of(share: Share) -> str:
    return f"{share.flawed:,} of {share.judged:,}" if share.judged else "-"


def answer_lines(verdict: Verdict) -> Iterator[str]:
    for api, judged, shares in answer_shares(verdict):
        flaws = [f"{flaw} {out_of(share)}" for flaw, share in shares.items() if share.flawed]
        yield f"Answers judged, {api}: {judged:,} ({', '.join(flaws) or 'no flaws'})"
