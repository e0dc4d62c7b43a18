"""Turns the bytes of a vLLM log into incidents with root causes. Opens no log, reads no clock."""

from chaos.triage.incidents import Incident, RootCause
from chaos.triage.reader import Triage
from chaos.triage.startup import startup_failure

__all__ = ["Incident", "RootCause", "Triage", "startup_failure"]
