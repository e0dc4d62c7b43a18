import socket
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from chaos.checks.judge import Judge
from chaos.errors import UsageError
from chaos.events import Logged
from chaos.protocol import Violation
from chaos.report.exporter import Exporter, metrics_of
from chaos.report.progress import Progress
from chaos.report.summary import print_verdict
from chaos.scenario import FaultChoice, Waiver
from tests.checks.story import Story, attempt, incident


def series(families):
    return {
        (sample.name.removeprefix("vllm_chaos_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_first_scrape_has_every_metric_and_a_refresh_shows_news():
    story = Story(sees=())
    with closing(Exporter(story.judge, None, 0)) as exporter:

        def scrape():
            text = httpx.get(exporter.url, trust_env=False).text
            return series(text_string_to_metric_families(text))

        first = scrape()
        story.kill(200, 260)
        exporter.refresh()
        assert scrape()["engine_deaths_total", "true"] == 1
    assert exporter.url.startswith("http://127.0.0.1:")
    assert first["engine_deaths_total", "true"] == first["engine_deaths_total", "false"] == 0
    assert first["cancelled_errors_total", "unplanned"] == first["observing", "log"] == 0
    assert first["requests_total", "failed", "chat"] == 0


def test_the_series_are_the_same_however_much_goes_wrong():
    story = Story(faults=[FaultChoice("kill-engine")])
    before = series(metrics_of(story.judge))
    for number in range(500):
        story.tell(Logged(150, incident("cancelled_error", 150, f"cancelled_error:{number}")))
        story.requests(attempt(150, violations=[Violation("usage", str(number), "Wrong.")]))
    story.kill(200, 260).sign(300, "exit").end()
    after = series(metrics_of(story.judge))
    assert after.keys() == before.keys()
    assert after["requests_total", "chat", "failed"] == 500
    assert after["cancelled_errors_total", "unplanned"] == 500
    assert after["faults_total", "kill-engine"] == after["verdict", "fail"] == 1


def test_a_metrics_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"{port}: the port is in use"):
            Exporter(Judge(), None, port)


def test_the_summary_shows_waivers_doubts_and_what_was_not_observed(capsys):
    story = Story(sees=(), waivers=[Waiver("usage:*", "Fixed upstream.")]).busy()
    story.requests(attempt(150, violations=[Violation("usage", "sum", "[bold]\x1b[2J")]))
    print_verdict(story.end("stopped"), Path("runs/1"))
    shown = capsys.readouterr().out
    assert "CancelledErrors: not observed. Pass --server-log" in shown
    assert "WAIVED usage:sum:chat (x1)\n  [bold]\\x1b[2J\n  Waived: Fixed upstream." in shown
    assert "Verdict: INCONCLUSIVE\n  The run ended after" in shown


def test_progress_announces_a_finding_once(capsys):
    story = Story()
    progress = Progress(story.court, lambda: 0, Path("run"), "")
    for at in (150, 160):
        story.tell(Logged(at, incident("exception", at)))
        progress.announce(story.events[-1], None)
    assert capsys.readouterr().out.count("New warning finding exception:KeyError") == 1
