from typing import ClassVar

from chaos.workloads.base import Workload


class Accompanied(Workload):
    """A workload that needs more of the controller than to have its requests sent."""

    # A subclass of `chaos.run.companions.Companion`, as "module:Class".
    companion: ClassVar[str]
