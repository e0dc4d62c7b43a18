from collections.abc import Iterator

from chaos.checks.base import Check

# In nats. Past this, a token may be 50 times less likely than the server said, and pass.
_WIDEST_TOLERANCE = 4.0


class IdleScores(Check):
    name = "idle-scores"
    summary = "Without load, answers agree with their scores well enough for corruption to show."

    def doubts(self) -> Iterator[str]:
        calibration = self.history.load.calibration if self.history.load else None
        if calibration and calibration.tolerance > _WIDEST_TOLERANCE:
            yield (
                f"Even without load, answers differed by {calibration.noise:.2f} nats when they "
                "were scored again. Either decoding is wrong for most requests, or the server is "
                "too imprecise for corruption to show."
            )
