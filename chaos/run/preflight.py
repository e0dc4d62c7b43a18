"""A short trial of every workload and monitor, with no fault, in place of the real run."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from chaos.faults.schedule import OPEN_ENDED_ROUND, schedule, scheduled_fault
from chaos.monitors.recorder import until
from chaos.report.preflight import PlannedFiring, preflight_lines
from chaos.run.driver import Driver, RunEnd
from chaos.run.load_phases import start_load, wind_down
from chaos.run.selection import Selection
from chaos.run.target_run import TargetRun
from chaos.state.history import History

_USERS = 4
# A model may decline a tool many times before it calls one.
_TRIES = 40
_MAX_FIRINGS = 100_000


class PreflightDriver(Driver):
    def __init__(self, run: TargetRun) -> None:
        super().__init__(run)
        # What the real run would bring, for the terminal.
        self.outlook: list[str] = []

    async def drive(self) -> RunEnd:
        run, history = self.run, self.run.history
        planned = await run.target.plan(run.reach)
        plan, selection = planned.plan, planned.selection
        names = [choice.name for choice in selection.workloads]
        # A workload with a tiny weight gets its turn as soon as any other, and each must work.
        evenly = [replace(choice, weight=1) for choice in plan.workloads]
        plan = replace(plan, users=_USERS, workloads=evenly, socket_faults=[])
        named = [part for part in selection.named if part.startswith("workload ")]
        selection.named = list(dict.fromkeys(named + [f"workload {name}" for name in names]))
        idle = await start_load(run, planned._replace(plan=plan))
        self.has_begun = True

        def is_known(name: str) -> bool:
            return (
                bool(history.requests.exercised[name]) or history.requests.sent_by(name) >= _TRIES
            )

        run.clock.start()
        run.link.set_pace(_USERS)
        limit = 2 * history.scenario.timeouts.first_token_limit
        await until(lambda: history.outages or all(map(is_known, names)), limit)
        run.clock.stop()
        end = await wind_down(run, idle, with_drops=False)
        run.link.tally()
        started, load, is_ours = history.started, history.load, run.target.server.is_launched
        startup = load.at - started.at if is_ours and load else None
        firings = list(islice(_firings(selection, history), _MAX_FIRINGS))
        self.outlook = list(preflight_lines(history, firings, startup))
        return end


def _firings(selection: Selection, history: History) -> Iterator[PlannedFiring]:
    scenario = history.scenario
    span = scenario.duration or OPEN_ENDED_ROUND
    for due in schedule(selection.scheduled_faults, scenario.seed or 0, span):
        fault = scheduled_fault(due.choice)
        silences = "stall" in fault.excuses and not (fault.lethal or fault.excuses_only)
        pause = (due.choice.lasts or fault.lasts) if silences else 0
        is_downtime = not any(replica.has_spare for replica in history.replicas)
        yield PlannedFiring(due.at, fault.name, fault.lethal and is_downtime, pause * is_downtime)
