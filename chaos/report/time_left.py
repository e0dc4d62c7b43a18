"""How long a run will really take. Its clock stands still for restarts and quiet points."""

from itertools import islice
from statistics import fmean

from chaos.faults.schedule import overtime, schedule
from chaos.scenario import Scenario
from chaos.state.history import History

# Seconds, until the run has measured its own.
_USUAL_RESTART, _USUAL_REST = 60.0, 5.0
_MAX_FAULTS = 100_000


class TimeLeft:
    """For one server, once its load has started."""

    def __init__(self, history: History) -> None:
        self._history = history
        scenario = history.scenario
        choices = [choice for choice in scenario.faults if choice.name in history.planned_faults]
        dues = list(islice(schedule(choices, scenario.seed or 0, scenario.duration), _MAX_FAULTS))
        # Their places in the schedule.
        self._kills = [place for place, due in enumerate(dues) if due.is_lethal]
        self._once = {place: due for place, due in enumerate(dues) if not due.repeats}
        self._last_place = -1
        # The time that the clock stood still with the server up, and the part that was for a fill.
        self._stood_still = self._for_fills = 0.0

    def seconds(self, elapsed: float, now: float) -> float:
        history = self._history
        scenario, duration = history.scenario, history.scenario.duration or 0
        places = (window.fired.place for window in history.faults.windows)
        self._last_place = max([self._last_place, *(one for one in places if one is not None)])
        restart, down_for = self._restart_seconds(), 0.0
        left = load_left = self._load_seconds(elapsed, now)
        left += restart * sum(place > self._last_place for place in self._kills)
        if kill := next((fault for fault in history.faults.open if fault.lethal), None):
            down_for = now - kill.at
            left += max(0.0, restart - down_for)
        # The run ends with a quiet point too.
        rests = _quiet_points(scenario, elapsed)
        to_come = _quiet_points(scenario, elapsed + load_left) - rests + 1
        watched = history.watched_seconds + now - history.now
        stood_still = watched - elapsed - history.outages.down_seconds - down_for
        if history.cache.was_filling(now):
            self._for_fills += max(0.0, stood_still - self._stood_still)
        self._stood_still, rested = stood_still, max(0.0, stood_still - self._for_fills)
        # A quiet point waits for a fill.
        filling = history.cache.fill_seconds_left(now)
        waits = (s for s in range(int(filling)) if scenario.stage_kind_at(elapsed + s) == "idle")
        if (until_idle := next(waits, None)) is not None and elapsed + until_idle < duration:
            left += filling - until_idle
        # The usual figure counts as one more, so that one long pause is not taken for the rule.
        return left + to_come * ((rested + _USUAL_REST) / (rests + 1) if rests else _USUAL_REST)

    def _load_seconds(self, elapsed: float, now: float) -> float:
        history, free_at = self._history, elapsed
        for fault in history.faults.open:
            if fault.place in self._once:
                free_at = max(free_at, elapsed + fault.at + self._once[fault.place].lasts - now)
        duration = max(elapsed, history.scenario.duration or 0)
        to_come = (due for place, due in self._once.items() if place > self._last_place)
        return duration - elapsed + overtime(to_come, free_at, duration)

    def _restart_seconds(self) -> float:
        history = self._history
        took = [o.ended - o.injected_by.at for o in history.outages if o.ended and o.injected_by]
        if took:
            return fmean(took)
        started, load = history.started, history.load
        is_timed = started.server_command and not history.resumes
        return load.at - started.at if load and is_timed else _USUAL_RESTART


def _quiet_points(scenario: Scenario, until: float) -> int:
    """How many idle stages have begun by then."""
    rounds, into = divmod(until, sum(stage.duration for stage in scenario.stages) or 1)
    count, begins = 0, 0.0
    for stage in scenario.stages:
        count += (int(rounds) + (begins <= into)) * (stage.kind == "idle")
        begins += stage.duration
    return count
