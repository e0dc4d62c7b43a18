"""The settings of a run that is resumed: its own, and the way to the server anew."""

from operator import attrgetter
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from chaos.config.overrides import override, overriding
from chaos.config.scenario_file import load_scenario
from chaos.core.options import Options, ServerOptions
from chaos.events import LoadStarted, RunStarted
from chaos.faults import FAULTS
from chaos.scenario import Client, FaultChoice, Fleet, Scenario, WorkloadChoice
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.util.text import REDACTED, program_only

SomeChoice = TypeVar("SomeChoice", FaultChoice, WorkloadChoice)


class Earlier(NamedTuple):
    # One for each server.
    starts: list[RunStarted]
    load: LoadStarted | None

    def names(self, kind: str) -> bool:
        return any(part.startswith(f"{kind} ") for part in (self.load.named if self.load else ()))


def resumed_options(options: Options, earlier: Earlier) -> Options:
    first, *more = earlier.starts
    if first.preflight:
        raise UsageError(f"{options.out} holds a preflight, which can't be resumed.")
    for key in ("preflight", "strict", "baseline"):
        if getattr(options, key) and not getattr(first, key):
            raise UsageError(f"The run in {options.out} began without --{key}. Leave it out.")
    if options.scenario not in (None, first.scenario_name):
        raise UsageError(f"The run in {options.out} has the scenario {first.scenario_name}.")
    if "--omit-prompts" in first.soak_words:
        options = replace(options, omit_prompts=True)
    # The reports name one simulator for the whole run.
    if first.simulator and options.simulator != first.simulator.name:
        flag = f"--{first.simulator.name}"
        raise UsageError(f"The run in {options.out} began with {flag}. Give it again.")
    if options.simulator and not first.simulator:
        flag = f"--{options.simulator}"
        raise UsageError(f"The run in {options.out} began without {flag}. Leave it out.")
    if first.role:
        return _of_fleet(options, first, more)
    if not (options.url or options.server_command or options.simulator):
        if first.server_command:
            raise UsageError("The run launched its server. Give its command again.")
        servers = [ServerOptions(start.url, start.direct_url) for start in more]
        return replace(options, url=first.url, direct_url=first.direct_url, more_servers=servers)
    if len(options.more_servers) != len(more):
        raise UsageError(f"The run in {options.out} has {len(earlier.starts)} servers.")
    return options


def _of_fleet(options: Options, router: RunStarted, replicas: list[RunStarted]) -> Options:
    if router.scenario.fleet != Fleet() and not options.scenario:
        raise UsageError("The commands of [fleet] are not stored. Name the run's scenario again.")
    if options.url or options.direct_url or router.server_command or router.scenario.fleet.router:
        return options
    first, *more = (ServerOptions(direct_url=start.url) for start in replicas)
    return replace(options, url=router.url, direct_url=first.direct_url, more_servers=more)


def with_own_secrets(start: RunStarted) -> Scenario:
    """The stored scenario, with what the journal lacks from its file, if that is still there."""
    stored = start.scenario
    load_plugins(stored.plugins)
    try:
        written = load_scenario(start.scenario_name)
    except UsageError:
        return stored
    found = replace(
        stored,
        faults=_with_secrets(stored.faults, written.faults),
        workloads=_with_secrets(stored.workloads, written.workloads),
        on_exit=written.on_exit if REDACTED in stored.on_exit else stored.on_exit,
    )
    # Nobody named it, so another file of that name must not choose what runs.
    return found if _programs(found) == _programs(stored) else stored


def _programs(scenario: Scenario) -> list[list[str]]:
    commands = (
        fault.options[key]
        for fault in scenario.faults
        for key in FAULTS[fault.name].commands
        if key in fault.options
    )
    return [program_only(command) for command in (scenario.on_exit, *commands)]


def resumed_scenario(stored: Scenario, written: Scenario | None, options: Options) -> Scenario:
    """`written` is the scenario file as it is now, which has the secrets that the journal lacks."""
    load_plugins(stored.plugins)
    client = written.client if written else replace(stored.client, headers={})
    base = replace(stored, client=client, on_exit=(written or stored).on_exit)
    if written:
        faults = _with_secrets(stored.faults, written.faults)
        workloads = _with_secrets(stored.workloads, written.workloads)
        stored = replace(stored, faults=faults, workloads=workloads)
        base = replace(base, faults=faults, workloads=workloads, fleet=written.fleet)
    options = replace(options, locustfile_mix={}, from_locust=False, plugin=[])
    given = override(base, base, options)
    for row in overriding(options):
        value_in = attrgetter(row.key)
        if not row.may_change and value_in(given) != value_in(stored):
            raise UsageError(
                f"{row.flag} differs from that of the run in {options.out}. Leave it out."
            )
    if options.prompts is not None and given.workloads != stored.workloads:
        raise UsageError(f"--prompts differs from that of the run in {options.out}. Leave it out.")
    _require_headers(stored.client, given.client)
    _require_secrets(given, options)
    return replace(given, duration=stored.duration, users=stored.users)


def _require_headers(stored: Client, given: Client) -> None:
    if lacking := sorted(stored.headers.keys() - given.headers.keys()):
        raise UsageError(f"Header values are not stored. Give {', '.join(lacking)} again.")


def _with_secrets(stored: list[SomeChoice], written: list[SomeChoice]) -> list[SomeChoice]:
    """The options that the journal lacks come from the same entry of the scenario file."""
    unused, choices = list(written), []
    for choice in stored:
        if twin := next((one for one in unused if one.name == choice.name), None):
            unused.remove(twin)
            lacking = [key for key in twin.options if REDACTED in str(choice.options.get(key))]
            found = {key: twin.options[key] for key in lacking}
            choice = replace(choice, options=choice.options | found)
        choices.append(choice)
    return choices


def _require_secrets(scenario: Scenario, options: Options) -> None:
    if REDACTED in str(scenario.client.extra_body):
        raise UsageError("The extra body's secrets are not stored. Give it again.")
    parts = {"on_exit": [] if options.on_exit else [*scenario.on_exit]}
    choices: list[FaultChoice | WorkloadChoice] = [*scenario.faults, *scenario.workloads]
    for choice in choices:
        parts.setdefault(choice.name, []).append(str(choice.options))
    if lacking := [name for name, part in parts.items() if REDACTED in str(part)]:
        raise UsageError(
            f"The arguments and secrets of {', '.join(lacking)} are not stored. "
            "Name the run's scenario file again."
        )
