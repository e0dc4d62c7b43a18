"""Which of the scenario's workloads and faults can run against this server."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from chaos.config.settings import Settings
from chaos.core.recorded_request import LEAVING_ACTS
from chaos.events import FeatureTrial, Skipped
from chaos.faults import FAULTS, FaultContext, ScheduledFault, SocketFault
from chaos.faults.placement import servers_in, why_nowhere
from chaos.scenario import FaultChoice, WorkloadChoice
from chaos.target.capabilities import Capabilities
from chaos.util import clock
from chaos.util.errors import UsageError
from chaos.wire import Button, SocketPlan
from chaos.workloads import WORKLOADS
from chaos.workloads.base import TEXT_APIS
from chaos.workloads.cache_fill import CacheFill

ASK_FOR_CONSENT = "Pass --allow-disruption if that is acceptable."


class NoWorkloadError(UsageError):
    def __init__(self, skipped: list[Skipped]) -> None:
        reasons = "".join(f"\n  {skip.name}: {skip.reason}" for skip in skipped)
        super().__init__(f"None of the workloads can run against this server:{reasons}")
        self.skipped = skipped


@dataclass
class Selection:
    workloads: list[WorkloadChoice] = field(default_factory=list)
    socket_faults: list[SocketPlan] = field(default_factory=list)
    scheduled_faults: list[FaultChoice] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    named: list[str] = field(default_factory=list)
    excuses_only: dict[str, list[str]] = field(default_factory=dict)
    grammar_workloads: list[str] = field(default_factory=list)
    picture_workloads: list[str] = field(default_factory=list)
    cache_fill: CacheFill | None = None
    trials: dict[str, FeatureTrial] = field(default_factory=dict)
    # What the web UI may fire, by name.
    on_demand: dict[str, FaultChoice] = field(default_factory=dict)

    @property
    def fault_names(self) -> list[str]:
        names = [plan.fault for plan in self.socket_faults]
        return list(dict.fromkeys(names + [choice.name for choice in self.scheduled_faults]))

    @property
    def drops_requests(self) -> bool:
        acts = {getattr(FAULTS[name], "act", None) for name in self.fault_names}
        return not acts.isdisjoint(LEAVING_ACTS)

    @property
    def buttons(self) -> list[Button]:
        faults = (FAULTS[name](choice) for name, choice in self.on_demand.items())
        return [
            Button(f.name, f.summary, f.lethal or f.may_kill)
            for f in faults
            if isinstance(f, ScheduledFault)
        ]

    def skip(self, kind: Literal["workload", "fault"], name: str, reason: str) -> None:
        if not any((skip.kind, skip.name) == (kind, name) for skip in self.skipped):
            self.skipped.append(Skipped(clock.now(), kind, name, reason))


def missing_consent(settings: Settings, why_protected: str | None) -> str | None:
    """Why nothing that could take the server down may run."""
    if why_protected and not settings.options.allow_disruption:
        return f"It could take the server down, and {why_protected}. {ASK_FOR_CONSENT}"
    return None


def select(
    settings: Settings, capabilities: Capabilities, reach: FaultContext, no_consent: str | None
) -> Selection:
    selection = Selection(trials=capabilities.trials)
    for choice in settings.scenario.workloads:
        _add_workload(selection, choice, settings, capabilities, no_consent)
    if not selection.workloads:
        raise NoWorkloadError(selection.skipped)
    for fault_choice in settings.scenario.faults:
        _add_fault(selection, fault_choice, settings, reach, no_consent)
    selection.named = list(dict.fromkeys(selection.named))
    if settings.options.from_locust:
        selection.on_demand = _on_demand(selection, reach, no_consent)
    return selection


def _on_demand(
    selection: Selection, reach: FaultContext, no_consent: str | None
) -> dict[str, FaultChoice]:
    """The scenario's scheduled faults, and every other that can run with its default options."""
    choices = {choice.name: choice for choice in selection.scheduled_faults}
    for kind in FAULTS:
        if issubclass(kind, ScheduledFault) and not (kind.disruptive and no_consent):
            with suppress(UsageError):
                if not why_nowhere(kind(choice := FaultChoice(kind.name)), reach):
                    choices.setdefault(kind.name, choice)
    return dict(sorted(choices.items()))


def _add_workload(
    selection: Selection,
    choice: WorkloadChoice,
    settings: Settings,
    capabilities: Capabilities,
    no_consent: str | None,
) -> None:
    if choice.name in settings.left_out:
        selection.skip("workload", choice.name, "One of the two builds can't run it.")
        return
    kind = WORKLOADS[choice.name]
    generates = not capabilities.features.isdisjoint(TEXT_APIS)
    if is_named := settings.names("workload", choice.name):
        if kind.disruptive and no_consent:
            raise UsageError(f"The workload {choice.name} can't run. {no_consent}")
        selection.named.append(f"workload {choice.name}")
    missing = [need for need in kind.needs if need not in capabilities.features]
    if capabilities.features.isdisjoint(kind.needs_one_of):
        missing += kind.needs_one_of
    if kind.disruptive and no_consent and (generates or not missing):
        selection.skip("workload", choice.name, no_consent)
    elif missing:
        remedy = capabilities.lacks.get(missing[0], "")
        reason = f"The server lacks {missing[0]}. {remedy}".strip()
        is_quiet = (kind.is_optional or not generates) and not is_named
        skip = Skipped(clock.now(), "workload", choice.name, reason, True, is_quiet)
        selection.skipped.append(skip)
    else:
        selection.workloads.append(choice)


def _add_fault(
    selection: Selection,
    choice: FaultChoice,
    settings: Settings,
    reach: FaultContext,
    no_consent: str | None,
) -> None:
    fault = FAULTS[choice.name](choice)
    is_named = settings.names("fault", choice.name)
    if is_named:
        selection.named.append(f"fault {choice.name}")
    if isinstance(fault, SocketFault):
        selection.socket_faults.append(fault.plan())
        return
    assert isinstance(fault, ScheduledFault)
    reason = why_nowhere(fault, reach) or (no_consent if fault.disruptive else None)
    wanted = is_named or settings.options.allow_disruption
    is_ours = all(one.server.is_launched for one in servers_in(reach))
    if (fault.lethal or fault.may_kill) and not (reason or wanted or is_ours):
        reason = f"Something else would have to restart the server. {ASK_FOR_CONSENT}"
    if reason is None:
        selection.scheduled_faults.append(choice)
        if fault.excuses_only:
            selection.excuses_only[choice.name] = list(fault.excuses_only)
    elif is_named:
        raise UsageError(f"The fault {choice.name} can't run. {reason}")
    else:
        selection.skip("fault", choice.name, reason)
