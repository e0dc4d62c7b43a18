"""Pure folds from events to findings."""

from chaos.checks.base import CHECKS, Check
from chaos.core.findings import FindingKind

__all__ = ["CHECKS", "Check", "FindingKind"]
