import socket
from contextlib import closing

import pytest
from typer.testing import CliRunner

from chaos.cli.app import app
from chaos.evaluate.evaluator import Evaluator
from chaos.events import FaultEnded, FaultFired
from chaos.report.grafana import annotator as module
from chaos.report.grafana.annotator import Annotator
from tests.metrics.boards import BOARDS
from tests.metrics.fake_grafana import TOKEN, fake_grafana


@pytest.fixture
def grafana(monkeypatch):
    monkeypatch.setenv("GRAFANA_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with fake_grafana("/grafana") as server:
        yield server


def push(url, *options):
    return CliRunner().invoke(app, ["grafana", "push", "--url", url, *options])


def test_a_push_can_be_repeated(grafana):
    for url in (grafana.url, f"{grafana.url}/"):
        result = push(url)
        assert result.exit_code == 0, result.output
    assert f"{grafana.url}/d/vllm-chaos-overview" in result.output
    assert list(grafana.folders) == ["vllm-chaos"]
    saved = {uid: body["dashboard"] for uid, body in grafana.dashboards.items()}
    assert saved == {board["uid"]: board for board in BOARDS.values()}


def test_a_push_takes_a_folder_and_a_data_source(grafana):
    assert push(grafana.url, "--folder", "GPU team / été", "--datasource", "p1").exit_code == 0
    (folder,) = grafana.folders.values()
    assert folder["title"] == "GPU team / été"
    body = grafana.dashboards["vllm-chaos-health"]
    assert body["folderUid"] == folder["uid"]
    assert body["dashboard"]["templating"]["list"][0]["current"]["value"] == "p1"


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ((403, "Forbidden"), "Set GRAFANA_TOKEN"),
        ((200, "<html>Log in</html>"), "not from Grafana's API"),
        ((502, f"\x1b[2J {TOKEN} {'x' * 9999}"), "502: \\x1b[2J [redacted]"),
        ("silence", "timed out"),
    ],
    ids=["forbidden", "login-page", "gateway", "silence"],
)
def test_a_failed_push_says_why(grafana, trouble, words, monkeypatch):
    if trouble == "silence":
        monkeypatch.setattr("chaos.cli.grafana._PATIENCE", 0.2)
    grafana.trouble = trouble
    result = push(grafana.url)
    assert (result.exit_code, words in result.output) == (1, True), result.output
    assert len(result.output) < 500


def test_a_push_without_a_token_or_a_server_says_so(grafana, monkeypatch):
    monkeypatch.delenv("GRAFANA_TOKEN")
    assert "Unauthorized. Set GRAFANA_TOKEN" in push(grafana.url).output
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Connection refused" in push(f"http://127.0.0.1:{closed.getsockname()[1]}").output


def test_what_could_never_work_is_bad_usage(grafana, monkeypatch):
    with_password = push(grafana.url.replace("//", "//admin:hunter2@"))
    assert "hunter2" not in with_password.output
    results = [with_password, push(grafana.url[7:]), push(grafana.url, "--folder", " ")]
    monkeypatch.setenv("GRAFANA_TOKEN", "two\nlines")
    assert [result.exit_code for result in [*results, push(grafana.url)]] == [2] * 4
    assert not grafana.folders


def annotate(url, count, detail="It hit."):
    evaluator = Evaluator()
    with closing(Annotator(url, evaluator, lambda: "r")) as annotator:
        for number in range(count):
            for event in (
                FaultFired(10.5, number, "freeze-api"),
                FaultEnded(12, number, "freeze-api", detail, took_effect=number != 1),
            ):
                evaluator.observe(event)
                annotator.observe(event)


def test_a_fault_is_posted_as_a_region_unless_it_missed(grafana, monkeypatch):
    monkeypatch.setattr(module, "_LAST_PATIENCE", 60)
    annotate(grafana.url, 2, "<b>pid 7</b>")
    (posted,) = grafana.annotations
    assert (posted["time"], posted["timeEnd"]) == (10500, 12000)
    assert posted["text"] == "freeze-api: &lt;b&gt;pid 7&lt;/b&gt;"


@pytest.mark.parametrize("trouble", ["silence", (500, "Oops")], ids=["silence", "error"])
def test_annotations_that_cannot_be_posted_are_dropped(grafana, trouble, monkeypatch, capsys):
    monkeypatch.setattr(module, "_LAST_PATIENCE", 0.2)
    monkeypatch.setattr(module, "_MAX_WAITING", 3)
    grafana.trouble = trouble
    annotate(grafana.url, 1001)
    said = capsys.readouterr().err
    assert "1000 of 1000 annotations did not reach Grafana." in said
    assert len(said.splitlines()) <= 2
