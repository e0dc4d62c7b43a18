"""One file for each family of faults."""

from chaos.faults.base import FAULTS, Fault, MissedError, ScheduledFault, SocketFault
from chaos.faults.context import FaultContext

__all__ = ["FAULTS", "Fault", "FaultContext", "MissedError", "ScheduledFault", "SocketFault"]
