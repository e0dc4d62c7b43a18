"""The weighted mix of a run's workloads."""

from collections.abc import Sequence
from itertools import accumulate
from random import Random

from chaos.scenario import WorkloadChoice
from chaos.wire import Profile
from chaos.workloads.base import WORKLOADS, Place, Session, Workload


class Mix:
    def __init__(self, choices: Sequence[WorkloadChoice], profile: Profile, seed: int) -> None:
        self.workloads = [WORKLOADS[choice.name](profile, choice.options) for choice in choices]
        self._cumulative_weights = list(accumulate(choice.weight for choice in choices))
        self._seed = seed
        self.set_place(Place(seed))

    def set_place(self, place: Place) -> None:
        for workload in self.workloads:
            workload.place = place

    def session(self, worker: int, index: int) -> tuple[Workload, Session]:
        """The same arguments and seed always give the same session."""
        rng = Random(f"{self._seed}/{worker}/{index}")
        (workload,) = rng.choices(self.workloads, cum_weights=self._cumulative_weights)
        return workload, workload.session(rng)


def session_again(workload: Workload, name: str) -> Session:
    """The session SEED-WORKER-INDEX, whose workload is known."""
    rng = Random(name.replace("-", "/"))
    rng.random()  # The draw that chose the workload.
    return workload.session(rng)
