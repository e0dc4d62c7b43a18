"""`report.html`: one file that loads nothing, and runs no script but its own."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from chaos.report import tables
from chaos.report.chart_data import chart_data
from chaos.report.model import MAX_FINDINGS, Report
from chaos.report.words import OUTCOME_MEANINGS, utc
from chaos.util.durations import format_duration

_PAGE = Path(__file__).parent / "page"


def render_html(report: Report) -> str:
    pages = Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    licence = f"/* uPlot\n{_read('uplot/LICENSE')}*/\n"
    chart = chart_data(report.timeline, report.ended_at, len(report.evaluator.replicas))
    script = _read("page.js")
    if chart:
        script += licence + _read("uplot/uPlot.iife.min.js", "timeline.js")
    began = report.timeline.began or report.started.at
    return pages.get_template("report.html.jinja").render(
        report=report,
        verdict=report.verdict,
        tables=tables,
        chart=chart,
        began=began,
        since_start=lambda at: format_duration(max(0, round(at - began))),
        max_findings=MAX_FINDINGS,
        outcomes=OUTCOME_MEANINGS,
        utc=utc,
        style=Markup(_read("uplot/uPlot.min.css", "report.css")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _read(*names: str) -> str:
    return "\n".join((_PAGE / name).read_text(encoding="utf-8") for name in names)
