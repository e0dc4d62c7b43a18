"""`summary.md`, for a CI page."""

import re
from collections.abc import Iterator

from chaos.report import tables
from chaos.report.model import CauseEntry, FindingEntry, Report
from chaos.report.words import counted, on_replica, one_line
from chaos.util.text import printable

_MAX_CAUSES, _MAX_FINDINGS_OF_A_CAUSE, _MAX_ROWS = 20, 3, 40
_HARMLESS = re.compile(r"(?:[A-Za-z0-9 ,()%'/-]|[.:;](?= |$)|(?<=\d)\.(?=\d))*")


def render_markdown(report: Report) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    verdict = report.verdict
    yield f"## vllm-chaos: {report.title}"
    yield f"Soak of {plain_text(report.subject)}"
    yield " ".join(report.why)
    if remarks := [*report.notes, *report.remarks, *report.coverage]:
        yield "\n".join(f"- {code_span(remark)}" for remark in remarks)
    names, values, _ = zip(*report.figures, strict=True)
    yield _table(tables.Table("", list(names), [list(values)], has_figures=False))
    if report.causes:
        yield "### Causes"
        yield "\n".join(map(_cause, report.causes[:_MAX_CAUSES]))
    if (more := len(report.groups) - _MAX_CAUSES) > 0:
        yield f"{counted(more, 'more cause')}: see `report.html`."
    for table in tables.replicas(verdict), tables.recovery(verdict), tables.skipped(verdict):
        if table.rows:
            yield f"### {table.title}"
            yield _table(table)
    yield f"To run it again: {code_span(report.command)}"


def _cause(cause: CauseEntry) -> str:
    # A known defect's texts are our own, and hold code spans.
    plain = str if cause.known else plain_text
    lines = [f"- **{cause.entries[0].label}** {plain(cause.title)}"]
    lines += [f"  - {name}: {plain(text)}" for name, text in cause.details.items()]
    for entry in cause.entries[:_MAX_FINDINGS_OF_A_CAUSE]:
        lines += _finding(entry)
    if (more := len(cause.entries) - _MAX_FINDINGS_OF_A_CAUSE) > 0:
        lines.append(f"  - And {counted(more, 'more finding')}.")
    return "\n".join(lines)


def _finding(entry: FindingEntry) -> Iterator[str]:
    name = code_span(entry.signature + on_replica(entry.finding.replica))
    yield f"  - {entry.label} {name} ×{entry.finding.count:,}: {plain_text(entry.summary)}"
    shown = ("Root cause", "Allowed", "Waived")
    yield from (
        f"    - {name}: {plain_text(text)}" for name, text in entry.details if name in shown
    )
    if entry.replay:
        yield f"    - Replay: {code_span(entry.replay)}"


def _table(table: tables.Table) -> str:
    rule = ["---"] + ["---:" if table.has_figures else "---"] * (len(table.headings) - 1)
    rows = [
        [plain_text(cell).replace("|", r"\|") for cell in row] for row in table.rows[:_MAX_ROWS]
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (table.headings, rule, *rows))


def plain_text(text: str) -> str:
    """Backslashes don't stop a CI page from making links, mentions and emoji. A code span does."""
    return text if _HARMLESS.fullmatch(text) else code_span(text)


def code_span(text: str) -> str:
    text = one_line(text)
    fence, padding = _fence(text, 1), " " * ("`" in text or not text)
    return f"{fence}{padding}{text}{padding}{fence}"


def code_block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
