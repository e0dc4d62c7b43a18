"""The words that every form of the report shares."""

from chaos.checks.base import Finding
from chaos.text import printable

# For rich.
STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "error": "red",
    "warning": "yellow",
    "waived": "dim",
}


def label_of(finding: Finding) -> str:
    return "waived" if finding.waived else finding.severity


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def one_line(text: str) -> str:
    return " ".join(printable(text).split())
