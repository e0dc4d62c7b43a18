"""How much load is wanted at each moment of the run."""

from math import ceil
from typing import NamedTuple

from chaos.scenario import MAX_USERS, Scenario, Stage

BURST_FACTOR = 4
# With a rate and no number of users, requests may take this long before arrivals are lost.
_SECONDS_IN_FLIGHT = 30
_MAX_IMPLIED_USERS = 2000


class Level(NamedTuple):
    """At most `users` sessions at once; with a `rate`, they start at random at that rate."""

    users: int
    rate: float | None

    def share(self, replica: int, replicas: int) -> "Level":
        """No server goes without load while another has some."""
        users = len(range(replica, self.users, replicas)) or min(self.users, 1)
        return Level(users, self.rate and self.rate / replicas)


def peak_users(scenario: Scenario) -> int:
    return max(level.users for level in [base_level(scenario), *_targets(scenario)])


def level_at(scenario: Scenario, elapsed: float) -> Level:
    """Stages repeat until the run ends. A ramp starts from the level before it."""
    if not scenario.stages:
        return base_level(scenario)
    rounds, into = divmod(elapsed, sum(stage.duration for stage in scenario.stages))
    targets = _targets(scenario)
    before = targets[-1] if rounds else Level(0, None)
    for stage, target in zip(scenario.stages, targets, strict=True):
        if into < stage.duration:
            return (
                _between(before, target, into / stage.duration) if stage.kind == "ramp" else target
            )
        into, before = into - stage.duration, target
    return before


def base_level(scenario: Scenario) -> Level:
    return _level(scenario.users, scenario.rate)


def _level(users: int | None, rate: float | None) -> Level:
    implied = min(_MAX_IMPLIED_USERS, max(16, ceil((rate or 0) * _SECONDS_IN_FLIGHT)))
    return Level(users or implied, rate)


def _targets(scenario: Scenario) -> list[Level]:
    return [_target(scenario, stage) for stage in scenario.stages]


def _target(scenario: Scenario, stage: Stage) -> Level:
    if stage.kind == "idle":
        return Level(0, None)
    if stage.users or stage.rate:
        return _level(stage.users, stage.rate)
    base = base_level(scenario)
    if stage.kind != "burst":
        return base
    return Level(min(MAX_USERS, base.users * BURST_FACTOR), base.rate and base.rate * BURST_FACTOR)


def _between(start: Level, end: Level, share: float) -> Level:
    if end.rate:
        rate = (start.rate or 0) + (end.rate - (start.rate or 0)) * share
        return Level(end.users, max(round(rate, 2), 0.01))
    return Level(max(1, ceil(start.users + (end.users - start.users) * share)), None)
