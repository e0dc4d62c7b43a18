"""The named defects, and when a planted one strikes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

from chaos.mock.engine import Engine
from chaos.mock.events import Events
from chaos.mock.generation import Generation
from chaos.mock.job import Job
from chaos.mock.options import QUIRKS, require_known
from chaos.util.errors import UsageError


class Trigger(Enum):
    SETUP = auto()  # Before the engine starts. The defect is given the Engine.
    INVALID = auto()  # A request is about to get 400. It is given the Engine.
    REQUEST = auto()  # A request is accepted. It is given the Job.
    DISCONNECT = auto()  # A client left early. It is given the Job.


Condition = Callable[[Generation], object]
DefectAct = TypeVar("DefectAct", Callable[[Job], None], Callable[[Engine], None])
Rewrite = Callable[[Generation, Events], Events]


@dataclass(frozen=True)
class Defect:
    description: str
    act: Callable[[Any], None]
    moment: Trigger
    when: Condition | None
    lethal: bool
    spares_probes: bool
    lasting: bool


DEFECTS: dict[str, Defect] = {}


def defect(
    name: str,
    description: str,
    moment: Trigger = Trigger.REQUEST,
    *,
    when: Condition | None = None,
    lethal: bool = False,
    spares_probes: bool = True,
    lasting: bool = False,
) -> Callable[[DefectAct], DefectAct]:
    def register(act: DefectAct) -> DefectAct:
        DEFECTS[name] = Defect(description, act, moment, when, lethal, spares_probes, lasting)
        return act

    return register


def rewrite(name: str, description: str, when: Condition) -> Callable[[Rewrite], Rewrite]:
    """Register a defect that changes a request's events on their way out."""

    def register(change: Rewrite) -> Rewrite:
        def act(job: Job) -> None:
            job.rewrite(partial(change, job.generation))

        defect(name, description, when=when)(act)
        return change

    return register


@dataclass
class _Planting:
    defect: Defect
    number: int
    seen: int = 0

    def is_due(self, subject: Job | Engine) -> bool:
        if isinstance(subject, Job):
            if self.defect.spares_probes and subject.generation.max_tokens == 1:
                return False
            if self.defect.when and not self.defect.when(subject.generation):
                return False
        self.seen += 1
        if self.defect.lasting:
            return self.seen > self.number
        return self.seen == self.number + 1 if self.defect.lethal else self.seen % self.number == 0


class Planted:
    """The defects of one server, from `NAME` or `NAME:N`."""

    def __init__(self, specs: Sequence[str]) -> None:
        self._plantings = [_plant(spec) for spec in specs]

    def apply(self, moment: Trigger, subject: Job | Engine) -> None:
        for planting in self._plantings:
            if planting.defect.moment is moment and planting.is_due(subject):
                planting.defect.act(subject)


def _plant(spec: str) -> _Planting:
    name, colon, number = spec.partition(":")
    require_known("defect", [name], DEFECTS)
    found = DEFECTS[name]
    least = 0 if found.lethal or found.lasting else 1
    if not colon:
        return _Planting(found, least)
    if found.moment is Trigger.SETUP:
        raise UsageError(f"The defect {name!r} takes no number.")
    if not re.fullmatch("[0-9]{1,12}", number) or int(number) < least:
        raise UsageError(f"In {spec!r}, a whole number of at least {least} must follow the colon.")
    return _Planting(found, int(number))


def catalogue() -> str:
    lines = [
        "Defects (--defect NAME). NAME:N strikes every Nth time; with *, once after N;",
        "with +, always after N.",
    ]
    for name, each in sorted(DEFECTS.items()):
        lines.append(f"  {name + ' *' * each.lethal + ' +' * each.lasting:<27}{each.description}")
    lines += ["", "Quirks (--quirk NAME), which are legal."]
    lines += [f"  {name:<27}{description}" for name, description in QUIRKS.items()]
    return "\n".join(lines)
