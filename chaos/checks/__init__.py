"""Pure folds from events to findings, and from findings to a verdict."""

from chaos.checks.base import CHECKS, Check
from chaos.findings import FindingKind

__all__ = ["CHECKS", "Check", "FindingKind"]
