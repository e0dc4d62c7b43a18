"""One file per fault."""

from chaos.faults.base import FAULTS, Fault, MissedError, ScheduledFault, SocketFault
from chaos.faults.reach import Reach

__all__ = ["FAULTS", "Fault", "MissedError", "Reach", "ScheduledFault", "SocketFault"]
