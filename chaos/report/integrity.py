"""What the `integrity` workload could have detected, in words."""

from collections.abc import Iterator

from chaos.core.calibration import BLOCK_TOKENS, DIFFERING_TOKENS
from chaos.evaluate.recall import RecallFigures
from chaos.evaluate.verdict import Verdict


def integrity_lines(verdict: Verdict) -> Iterator[str]:
    if calibration := verdict.calibration:
        yield (
            f"Scoring again detects an answer with {DIFFERING_TOKENS} logprobs that are off by "
            f"over {calibration.tolerance:.2f} nats (idle noise: {calibration.noise:.2g}). "
            f"{BLOCK_TOKENS} wrong tokens in a prompt showed in {calibration.detected} of "
            f"{calibration.answers} trials."
        )
    if verdict.recall and verdict.recall.probes:
        yield _probes(verdict.recall)
        yield _cases(verdict.recall, verdict.kv_cache.preemptions if verdict.kv_cache else None)
    elif verdict.recall:
        yield "Recall was not tested: the idle server answered none of the probes."


def _probes(recall: RecallFigures) -> str:
    reach = f", the longest of {recall.longest_detecting:,} tokens" if recall.detecting else ""
    return (
        f"Recall probes: {recall.probes}, of up to {recall.longest:,} tokens in a context of "
        f"{recall.context_length:,}. The idle model copied the passage in {recall.copied}. "
        f"{BLOCK_TOKENS} wrong tokens in the passage showed in {recall.detecting}{reach}."
    )


def _cases(recall: RecallFigures, preemptions: int | None) -> str:
    judged = ", ".join(f"{case} {count:,}" for case, count in recall.judged.items() if count)
    untested = [case for case, count in recall.judged.items() if not count]
    if preemptions == 0:
        untested.append("after a preemption (the server made none)")
    lacks = f" Not tested: {', '.join(untested)}." if untested else ""
    # The newest request is preempted first, and in a fill that is mostly one of the fill's own.
    if preemptions != 0:
        lacks += " It is not known whether a probe was preempted."
    return f"Recall under load: {judged or 'none'}.{lacks}"
