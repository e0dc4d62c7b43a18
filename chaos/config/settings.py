"""Everything that a run needs to know, validated."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec.structs import replace

from chaos.config.baseline import load_baseline
from chaos.config.commands import require_program, split_command
from chaos.config.endpoint import endpoint_for
from chaos.config.fleet import RouterLaunch, is_fleet, members_of, router_launch
from chaos.config.launch import has_random_weights, launch_for
from chaos.config.overrides import override
from chaos.config.resumed import Earlier, resumed_options, resumed_scenario, with_own_secrets
from chaos.config.scenario_file import (
    DEFAULT_SCENARIO,
    is_built_in,
    load_scenario,
    parts_of,
    read_scenario,
)
from chaos.config.secrets import redactor_for
from chaos.config.shape import peak_users
from chaos.config.workers import Workforce, workforce_for
from chaos.core.options import Options
from chaos.events import Baseline, Simulator
from chaos.faults import FAULTS, SocketFault
from chaos.scenario import Duration, Fleet, Role, Scenario, to_plain
from chaos.target import address
from chaos.util.durations import format_duration
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.util.text import Redactor
from chaos.wire import Endpoint

# vLLM's NIXL connector keeps a prefill's KV cache for 30 s if no decode server fetches it.
_KV_LEASE = 30


@dataclass(frozen=True)
class Settings:
    options: Options
    scenario: Scenario
    scenario_name: str
    endpoint: Endpoint
    # Empty when we attach to a server.
    command: list[str]
    env: Mapping[str, str]
    redactor: Redactor
    # Whether the user chose them, as opposed to a built-in scenario.
    names_workloads: bool
    names_faults: bool
    log_command: list[str]
    baseline: Baseline | None
    workforce: Workforce
    # The workloads of a run to compare with. To lack them is a result, and no mistake of usage.
    worked_before: Sequence[str] = ()
    # Workloads that one of an upgrade's two builds can't run.
    left_out: Sequence[str] = ()
    # How many servers share the run's users and rate.
    replicas: int = 1
    # Why the launched server may fail through no fault of vLLM's.
    caveat: str | None = None
    simulator: Simulator | None = None
    # What the user's scenario has only from a built-in one that it extends, as in "fault kill-api".
    inherited: frozenset[str] = frozenset()
    # In a fleet. The router's `command`, `env` and `simulator` are those of its first replica.
    role: Role | Literal["router"] | None = None
    name: str = ""
    # Of a router that we launch.
    router: RouterLaunch | None = None

    def names(self, kind: Literal["workload", "fault"], name: str) -> bool:
        """Whether the user chose it, so that it may not be skipped."""
        chose = self.names_faults if kind == "fault" else self.names_workloads
        return chose and f"{kind} {name}" not in self.inherited


def settings_of_each(options: Options, earlier: Earlier | None = None) -> list[Settings]:
    """One for each server. `earlier` is the run to resume."""
    options = resumed_options(options, earlier) if earlier else options
    load_plugins(options.plugin)
    fleet = load_scenario(options.scenario or DEFAULT_SCENARIO).fleet
    if is_fleet(options, fleet):
        return _of_fleet(options, fleet, earlier)
    if earlier and earlier.starts[0].role:
        raise UsageError(f"The run in {options.out} is of a fleet. Name the same servers again.")
    first, *more = options.for_each_server()
    settings = settings_from(first, earlier=earlier)
    if more and (settings.command or options.tool_server):
        raise UsageError("Several URLs are for servers that run already, with no --tool-server.")
    if (users := peak_users(settings.scenario)) < 1 + len(more):
        raise UsageError(f"{1 + len(more)} servers need at least as many users, not {users}.")
    servers = [settings]
    for own in more:
        other = settings_from(replace(own, seed=settings.scenario.seed), earlier=earlier)
        if other.endpoint.url in [known.endpoint.url for known in servers]:
            raise UsageError(f"{other.endpoint.url} is named twice.")
        settings.redactor.add(other.redactor.secrets)
        servers.append(dataclasses.replace(other, redactor=settings.redactor))
    return [dataclasses.replace(one, replicas=len(servers)) for one in servers]


def _of_fleet(options: Options, fleet: Fleet, earlier: Earlier | None) -> list[Settings]:
    """The router's come first."""
    members, replicas = members_of(options, fleet), list[Settings]()
    if earlier and [start.role for start in earlier.starts] != [
        "router",
        *(m.role for m in members),
    ]:
        raise UsageError(f"The run in {options.out} has other servers. Name the same ones again.")
    for member in members:
        own = (
            replace(member.options, seed=replicas[0].scenario.seed) if replicas else member.options
        )
        one = settings_from(own, {**os.environ, **member.env}, earlier)
        if one.endpoint.url in [known.endpoint.url for known in replicas]:
            raise UsageError(f"Two servers of the fleet are at {one.endpoint.url}.")
        redactor = replicas[0].redactor if replicas else one.redactor
        redactor.add(one.redactor.secrets)
        scenario = one.scenario
        if member.role != "replica":
            idle = Duration(scenario.timeouts.idle + _KV_LEASE * (not earlier))
            scenario = replace(scenario, timeouts=replace(scenario.timeouts, idle=idle))
        replicas.append(
            dataclasses.replace(
                one, scenario=scenario, redactor=redactor, role=member.role, name=member.name
            )
        )
    urls = [(member.role, one.endpoint.url) for member, one in zip(members, replicas, strict=True)]
    url, launch = (
        (address.base_url(options.url), None) if options.url else router_launch(fleet, urls)
    )
    if url in [one.endpoint.url for one in replicas]:
        raise UsageError(f"{url} is named as the router and as a replica.")
    router = dataclasses.replace(
        replicas[0],
        options=options,
        endpoint=replace(replicas[0].endpoint, url=url),
        role="router",
        name="router",
        router=launch,
    )
    return [router, *replicas]


def settings_from(
    options: Options, env: Mapping[str, str] = os.environ, earlier: Earlier | None = None
) -> Settings:
    name = options.scenario or DEFAULT_SCENARIO
    # First, since the scenario may name what they add.
    load_plugins(options.plugin)
    written, inherited = read_scenario(name)
    if earlier:
        start = earlier.starts[0]
        stored = start.scenario if options.scenario else with_own_secrets(start)
        scenario = resumed_scenario(stored, written if options.scenario else None, options)
    else:
        scenario = override(written, load_scenario(DEFAULT_SCENARIO), options)
    try:
        _check_consistency(scenario)
    except UsageError as error:
        raise UsageError(f"{name}: {error}" if options.scenario else error) from None
    command, env, caveat, simulator = launch_for(options, env)
    if has_random_weights(options):
        scenario = replace(scenario, server=replace(scenario.server, random_weights=True))
    url = address.base_url(options.url) if options.url else address.url_of_command(command)
    endpoint = endpoint_for(url, scenario.client, command, env)
    if options.direct_url:
        endpoint = replace(endpoint, direct_url=address.base_url(options.direct_url))
    is_own = not is_built_in(name)
    # A built-in mix makes do with what the server supports, but a lone workload is the whole test.
    is_chosen = bool(written.workloads) if is_own else len(written.workloads) == 1
    uses_mix = bool(options.locustfile_mix) and not (options.scenario and written.workloads)
    names_workloads = options.workloads is not None or is_chosen or uses_mix
    names_faults = options.faults is not None or is_own
    if not is_own:
        inherited = set()
    if options.workloads is not None:
        inherited -= parts_of(Scenario(workloads=written.workloads))
    if options.faults is not None:
        inherited -= parts_of(Scenario(faults=written.faults))
    if earlier and earlier.load:
        inherited = parts_of(scenario) - set(earlier.load.named)
        names_workloads, names_faults = earlier.names("workload"), earlier.names("fault")
    log_command = split_command(options.server_log_command, "--server-log-command")
    return Settings(
        options,
        scenario,
        name,
        endpoint,
        command,
        env,
        redactor_for(scenario, endpoint.headers, env, command, log_command),
        names_workloads=names_workloads,
        names_faults=names_faults,
        log_command=log_command,
        baseline=(baseline := load_baseline(options.baseline) if options.baseline else None),
        worked_before=list(baseline.workloads if baseline else ()),
        workforce=workforce_for(options),
        caveat=caveat,
        simulator=simulator,
        inherited=frozenset(inherited),
    )


def _check_consistency(scenario: Scenario) -> None:
    try:
        msgspec.json.encode(scenario, enc_hook=to_plain)
    except (UnicodeError, OverflowError) as error:
        raise UsageError(f"An option holds a value that can't be stored: {error}") from None
    try:
        json.dumps(scenario.client.extra_body, allow_nan=False)
    except (TypeError, ValueError):
        raise UsageError(
            "The extra body holds a date, nan or inf, which JSON lacks. Put it in quotes."
        ) from None
    if scenario.on_exit:
        require_program(scenario.on_exit, "on_exit")
    faults = [FAULTS[choice.name](choice) for choice in scenario.faults]
    share = sum(fault.plan().share for fault in faults if isinstance(fault, SocketFault))
    if share > 1.000001:
        raise UsageError(f"The socket faults' shares add up to {share:g}, which is more than 1.")
    for choice in scenario.faults:
        for moment in choice.at:
            if scenario.duration and moment.seconds_into(scenario.duration) >= scenario.duration:
                raise UsageError(
                    f"{choice.name} is due at {moment}, but the run lasts "
                    f'{format_duration(scenario.duration)}. Try a share of the run: at = "50%".'
                )
