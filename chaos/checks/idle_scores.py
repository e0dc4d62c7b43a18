from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.core.calibration import BLOCK_TOKENS

# In nats. Past this, a token may be 50 times less likely than the server said, and pass.
_WIDEST_TOLERANCE = 4.0
_BLIND = (
    f"{BLOCK_TOKENS} wrong tokens in a prompt showed in no trial and no recall probe, so a corrupt "
    "KV cache would pass. Serve trained weights to test that."
)


class IdleScores(Check):
    name = "idle-scores"
    summary = "Without load, answers agree with their scores well enough for corruption to show."

    def doubts(self) -> Iterator[str]:
        if not (calibration := self.history.calibration):
            return
        if calibration.tolerance > _WIDEST_TOLERANCE:
            yield (
                f"Even without load, answers differed by {calibration.noise:.2f} nats when they "
                "were scored again. Either decoding is wrong for most requests, or the server is "
                "too imprecise for corruption to show."
            )
        elif self._is_blind and not self._may_be_blind:
            yield _BLIND
        if calibration.failed_probe:
            yield (
                f"The idle server failed a prompt of {calibration.failed_probe:,} tokens, which "
                "fits its context, with status 500 or without sound logprobs. No recall probe of "
                "that length was sent under load. Send it such a prompt and read its log."
            )

    def why_skipped(self) -> str | None:
        return _BLIND if self._is_blind and self._may_be_blind else None

    @property
    def _is_blind(self) -> bool:
        found = self.history.calibration
        return bool(found and not found.detected and not any(one.detects for one in found.probes))

    @property
    def _may_be_blind(self) -> bool:
        """Random weights may ignore the prompt, and the other workloads still test something."""
        return self.history.scenario.server.random_weights and len(self.history.workloads) > 1
