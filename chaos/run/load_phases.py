"""How the load of a soak or a preflight starts, comes to rest and ends."""

from chaos.core.known_defects import needed_options_in
from chaos.events import LoadStarted, TesterError
from chaos.monitors.idle_probe import IdleProbe
from chaos.monitors.recorder import until
from chaos.run.driver import RunEnd
from chaos.run.planning import Planned
from chaos.run.target_run import TargetRun
from chaos.target.serve_command import may_schedule_by_priority
from chaos.target.simulator import simulator_at
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.workloads import WORKLOADS

# Each resumption numbers its workers apart from those before.
_WORKERS_A_SEGMENT = 100_000
_LOAD_STOP_LIMIT = 30.0


async def start_load(run: TargetRun, planned: Planned) -> IdleProbe:
    """Returns a probe that knows the server as it was before any load."""
    (plan, selection, version, command), api = planned, run.target.api
    idle = run.idle_probe(plan.profile.context_length)
    await idle.take_baseline()
    load = run.history.load
    if load and (load.model, load.server_version) != (api.model, version):
        raise UsageError(
            f"The run was of {load.model} on version {load.server_version}, and this server "
            f"has {api.model} on version {version}. Start a new run."
        )
    for skipped in selection.skipped:
        run.recorder.record(skipped)
    plan.first_worker = run.history.resumes * _WORKERS_A_SEGMENT
    await run.link.start(plan)
    tree = run.target.server.tree
    run.recorder.record(
        LoadStarted(
            clock.now(),
            api.model,
            version,
            [choice.name for choice in selection.workloads],
            selection.fault_names,
            selection.named,
            selection.excuses_only,
            selection.grammar_workloads,
            [one.name for one in selection.workloads if WORKLOADS[one.name].uses_tool_server],
            None if run.settings.simulator else simulator_at(api.direct_url, tree),
            plan.profile.calibration,
            cache_workload=selection.cache_fill.workload if selection.cache_fill else None,
            picture_workloads=selection.picture_workloads,
            trials=selection.trials,
            may_schedule_by_priority=may_schedule_by_priority(command),
            server_options=sorted(needed_options_in(command)),
        )
    )
    return idle


async def come_to_rest(run: TargetRun, idle: IdleProbe, with_drops: bool) -> None:
    """Every request may finish or miss its deadline. Then the server must go idle."""
    history, link, timeouts = run.history, run.link, run.settings.scenario.timeouts
    link.set_pace(0)

    def is_decided() -> bool:
        is_alive = clock.now() - run.liveness.alive_at < timeouts.stall
        return link.is_drained or is_alive or not history.is_serving

    await until(lambda: link.is_drained, timeouts.first_token_limit + 2)
    await until(is_decided, timeouts.slow_start_limit)
    link.set_pace(0, abandon=True)
    if not await until(lambda: link.is_drained, _LOAD_STOP_LIMIT):
        run.recorder.record(TesterError(clock.now(), "load", "it stopped reporting."))
    # A worker that is missing may still hold requests.
    elif history.is_serving and not link.pool.misses_any:
        await idle.prove(with_drops)


async def wind_down(run: TargetRun, idle: IdleProbe, with_drops: bool) -> RunEnd:
    """The server must still serve at the end."""
    await come_to_rest(run, idle, with_drops)
    run.liveness.wanted_after = clock.now()
    await until(lambda: is_settled(run))
    if run.history.outage and run.history.outage.kind is None:
        return RunEnd("stopped", "the server could not be reached at the end.")
    return RunEnd("completed")


def is_settled(run: TargetRun) -> bool:
    """The server has given the token that was wanted, or its loss has been recorded in full."""
    if run.history.outage:
        return run.history.outage.aftermath is not None
    return not (run.liveness.is_token_wanted or run.link.classifier.holds_any)
