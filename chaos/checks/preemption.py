from chaos.checks.base import Check
from chaos.state.history import History

_SHRINK = "give vLLM a smaller cache, as with --num-gpu-blocks-override"


def why_no_preemption(history: History) -> str:
    cache = history.cache
    used = f"The KV cache was at most {cache.peak or 0:.0%} full"
    if cache.sequence_limit:
        return (
            f"{used}: the server queued requests once it ran {cache.sequence_limit:,} sequences. "
            f"To test preemption, raise --max-num-seqs or --max-model-len, or {_SHRINK}."
        )
    if cache.last_fill is None or cache.last_fill.ending == "interrupted":
        return f"{used}, since the run was too short to fill it. Run for longer, or {_SHRINK}."
    return f"{used}, and the server preempted nothing. To test preemption, {_SHRINK}."


class Preemption(Check):
    name = "preemption"
    summary = "A workload that fills the KV cache makes the server preempt, so that this is tested."

    def why_skipped(self) -> str | None:
        history = self.history
        # With no pressure at all, the check of coverage has a doubt.
        is_due = history.load and history.load.cache_workload and history.cache.was_reached
        return why_no_preemption(history) if is_due and not history.cache.preemptions else None
