"""`junit.xml`. It has a failure or an error exactly when the verdict is not a pass."""

from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from chaos.report import tables
from chaos.report.model import CauseEntry, FindingEntry, Report
from chaos.report.words import on_replica
from chaos.util.text import printable

# printable() escapes the other characters that XML forbids.
_NOT_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


def render_junit(report: Report) -> str:
    verdict = report.verdict
    suite = Element("testsuite", name="vllm-chaos")
    properties = SubElement(suite, "properties")
    for name, value in ("Verdict", verdict.verdict), *report.facts, ("Command", report.command):
        SubElement(properties, "property", name=name, value=value)
    _add_verdict(suite, report)
    for cause in report.causes:
        for entry in cause.entries:
            _add_finding(suite, cause, entry, report.command)
    skipped = {part: reason for part, reason in tables.skipped(verdict).rows}  # noqa: C416
    for kind, counts in ("workload", verdict.workloads), ("fault", verdict.faults):
        for name, count in counts.items():
            if not count:
                skipped.setdefault(f"{kind} {name}", "It never did its job.")
            elif f"{kind} {name}" not in skipped:
                _case(suite, "exercised", f"{kind} {name}")
    for name, reason in skipped.items():
        SubElement(_case(suite, "exercised", name), "skipped", message=reason)
    counts = {
        total: len(suite.findall(f".//{tag}"))
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"))
    }
    root = Element("testsuites", {name: str(count) for name, count in counts.items()})
    root.set("time", f"{verdict.load_seconds:.3f}")
    suite.attrib |= root.attrib | {"skipped": str(len(suite.findall(".//skipped")))}
    suite.set("timestamp", f"{datetime.fromtimestamp(report.started.at, UTC):%Y-%m-%dT%H:%M:%S}")
    root.append(suite)
    indent(root)
    text = printable(tostring(root, encoding="unicode")).translate(_NOT_XML)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _case(suite: Element, group: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname=f"vllm-chaos.{group}", name=name, time="0")


def _add_verdict(suite: Element, report: Report) -> None:
    case, result = _case(suite, "run", "verdict"), report.verdict.verdict
    case.set("time", f"{report.verdict.load_seconds:.3f}")
    titles = [cause.title for cause in report.causes if cause.entries[0].fails]
    text = "\n".join([*report.why, *titles, *report.remarks, *report.coverage, *report.notes])
    if result == "pass":
        SubElement(case, "system-out").text = text
    else:
        tag = "failure" if result == "fail" else "error"
        SubElement(case, tag, type=result, message=report.why[0]).text = text


def _add_finding(suite: Element, cause: CauseEntry, entry: FindingEntry, soak_command: str) -> None:
    finding = entry.finding
    case = _case(suite, "findings", entry.signature + on_replica(finding.replica))
    lines = [entry.summary, f"Count: {finding.count:,}", f"Cause: {cause.title}"]
    lines += [f"{name}: {text}" for name, text in (*cause.details.items(), *entry.details)]
    text = "\n".join([*lines, f"Replay: {entry.replay or soak_command}", *entry.evidence])
    if entry.fails:
        SubElement(case, "failure", type=entry.label, message=entry.summary).text = text
    else:
        # Not a passed test, which a reader would take for the defect's absence.
        SubElement(case, "skipped", message=f"{entry.label}: {entry.summary}")
        SubElement(case, "system-out").text = text
