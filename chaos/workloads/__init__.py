"""Workloads turn a seed into requests. They do no I/O with the server."""

from chaos.workloads.base import WORKLOADS, Request, Session, Workload

__all__ = ["WORKLOADS", "Request", "Session", "Workload"]
