"""A short trial of every workload and watcher, with no fault, in place of the real run."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from chaos.checks.history import History
from chaos.faults import FAULTS, ScheduledFault
from chaos.report.preflight import Firing, preflight_lines
from chaos.run.load_link import LoadLink
from chaos.run.schedule import OPEN_ENDED_ROUND, schedule
from chaos.run.selection import Selection
from chaos.watch.recorder import until
from chaos.wire import Plan

_USERS = 4
# A model may decline a tool many times before it calls one.
_TRIES = 40
_MOST_FIRINGS = 100_000


def trial_plan(plan: Plan) -> Plan:
    """A workload with a tiny weight gets its turn as soon as any other."""
    evenly = [replace(choice, weight=1) for choice in plan.workloads]
    return replace(plan, users=_USERS, workloads=evenly, socket_faults=[])


def must_work(selection: Selection) -> list[str]:
    named = [part for part in selection.named if part.startswith("workload ")]
    return list(
        dict.fromkeys(named + [f"workload {choice.name}" for choice in selection.workloads])
    )


async def try_each_workload(selection: Selection, link: LoadLink, history: History) -> None:
    def is_known(name: str) -> bool:
        return bool(history.exercised[name]) or history.sent_by(name) >= _TRIES

    link.set_pace(_USERS)
    names = [choice.name for choice in selection.workloads]
    limit = 2 * history.scenario.timeouts.first_token_limit
    await until(lambda: history.outages or all(map(is_known, names)), limit)


def outlook(selection: Selection, history: History, saw_it_start: bool) -> list[str]:
    started, load = history.started, history.load
    startup = load.at - started.at if saw_it_start and started and load else None
    firings = list(islice(_firings(selection, history), _MOST_FIRINGS))
    return list(preflight_lines(history, firings, startup))


def _firings(selection: Selection, history: History) -> Iterator[Firing]:
    scenario = history.scenario
    span = scenario.duration or OPEN_ENDED_ROUND
    for due in schedule(selection.scheduled_faults, scenario.seed or 0, span):
        fault = FAULTS[due.choice.name](due.choice)
        assert isinstance(fault, ScheduledFault)
        silences = "stall" in fault.excuses and not (fault.lethal or fault.excuses_only)
        pause = (due.choice.lasts or fault.lasts) if silences else 0
        yield Firing(due.at, fault.name, fault.lethal, pause)
