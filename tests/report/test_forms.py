"""junit.xml, summary.md, the page's data, and the live view."""

import json
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from chaos import events
from chaos.core.findings import KINDS
from chaos.core.options import Options, ServerOptions
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.verdict import Skip
from chaos.events import RunResumed
from chaos.report import marks, timeline
from chaos.report.commands import replay_command, soak_words
from chaos.report.progress import Progress
from chaos.report.status import Status
from chaos.report.words import one_line, skip_lines
from chaos.scenario import Client
from tests.checks.story import Story
from tests.cli.test_commands import invoke
from tests.report.runs import HOSTILE, MadeUpRun


def reported(run, tmp_path, **how):
    folder = run.save(tmp_path / "run", **how)
    result = invoke("report", folder)
    assert "Report: " in result.output, result.exception
    return folder, result


def chart_of(folder):
    page = (folder / "report.html").read_text()
    chart = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    series = {one["name"]: one["values"] for panel in chart["panels"] for one in panel["series"]}
    return chart, series


def test_hostile_text_stays_text_in_xml_markdown_and_the_terminal(tmp_path):
    run = MadeUpRun(model=HOSTILE).load(10).trouble(HOSTILE, HOSTILE, [HOSTILE]).die(HOSTILE)
    run.tell(events.Skipped(run.now, "fault", HOSTILE, HOSTILE))
    folder, result = reported(run, tmp_path)
    assert not re.search("[\x1b\x00\u202e]", result.output)
    failures = ElementTree.parse(folder / "junit.xml").findall(".//failure")
    assert sum("<img src=x onerror=alert(1)> ]]>" in failure.text for failure in failures) == 3
    page = MarkdownIt("commonmark").enable("table").render((folder / "summary.md").read_text())
    assert "onerror" in page
    assert not re.search("<(script|img|a|h1)", page)
    assert not re.search("@team|http:|onerror", re.sub("<code>.*?</code>", "", page))


@pytest.mark.parametrize(
    ("severity", "ending", "failures", "errors"),
    [("warning", "completed", 0, 0), ("error", "completed", 2, 0), ("warning", "stopped", 0, 1)],
)
def test_junit_is_red_exactly_when_the_run_is_no_pass(severity, ending, failures, errors, tmp_path):
    run = MadeUpRun().load(10).trouble("odd", severity=severity)
    folder, result = reported(run, tmp_path, ending=ending)
    suite = ElementTree.parse(folder / "junit.xml").find("testsuite")
    assert (int(suite.get("failures")), int(suite.get("errors"))) == (failures, errors)
    assert (len(suite.findall(".//failure")), len(suite.findall(".//error"))) == (failures, errors)
    assert bool(result.exit_code) == bool(failures + errors)
    assert suite.find("testcase[@name='odd']") is not None


def test_a_finding_offers_its_bundle_on_its_replica_or_else_the_seed(tmp_path):
    run = MadeUpRun(replicas=2).load(10).trouble("plain").trouble("saved", replica=1)
    run.tell(events.BundleSaved(run.now, "saved", "bundles/a b.json"), replica=1)
    folder, result = reported(run, tmp_path)
    texts = [f.text for f in ElementTree.parse(folder / "junit.xml").findall(".//failure")]
    assert "vllm-chaos soak made-up --url http://127.0.0.1:1 --seed 7" in texts[1]
    assert "vllm-chaos shrink " in (folder / "report.html").read_text()
    assert f"vllm-chaos replay '{folder}/bundles/a b.json' --url http://127.0.0.1:2" in texts[2]
    assert "Replica http://127.0.0.1:2: fail (100 ok" in result.output
    assert "ERROR saved on http://127.0.0.1:2" in result.output


def test_the_command_has_every_server_and_no_header_value():
    options = Options(url="a", more_servers=[ServerOptions("b")], header=["Key: abc"], strict=True)
    assert soak_words(options, []) == [
        *("--url", "a", "--strict", "--header", "Key: [redacted]", "--url", "b")
    ]


def test_a_replay_reaches_the_server_as_the_soak_did_and_survives_a_report():
    log, odd = "cat secret", "a  'é\\'\n\x1b"
    client = Client(api_key_file="key", ca_file=odd, insecure=True, headers={"Team": "[redacted]"})
    started = MadeUpRun(client=client, plugins=["mine.py"]).events[0]
    more = [ServerOptions("b", server_log_command="other")]
    options = Options(url="a", server_log_command=log, pid=7, users=3, more_servers=more)
    started.soak_words = soak_words(options, [])
    shown = one_line(replay_command(started, Path("b.json")))
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {shown}"]).decode()
    assert words.split("\0")[:-1] == [
        *("vllm-chaos", "replay", "b.json", "--server-log-command", "cat '[redacted]'"),
        *("--plugin", "mine.py"),
        *("--api-key-file", "key", "--ca-file", odd),
        *("--insecure", "--header", "Team: [redacted]"),
        *("--url", started.url),
    ]
    started.server_command, started.soak_words = ["./up"], soak_words(Options(url="a"), ["./up"])
    assert replay_command(started, Path("b.json")).endswith(f"--url {started.url} -- ./up")


def test_every_form_leads_with_each_failing_cause_and_its_next_step(tmp_path):
    run = MadeUpRun().load(4).kill(takes=50, exit_status=0).trouble("logprobs:odd:chat", "Bad.")
    run.trouble("logprobs:odd:completions", "Bad.", ["Bad.\nIn: two"])
    folder, result = reported(run, tmp_path)
    header, _, rest = (folder / "report.html").read_text().partition("</header")
    markdown, kind = (folder / "summary.md").read_text(), KINDS["logprobs"]
    junit = ElementTree.parse(folder / "junit.xml").find(".//failure").text
    for text in header, result.output.partition("Verdict: FAIL")[2], markdown, junit:
        assert "1 cause fails this run." in text
        assert text.count(kind.title) == 1
        assert (kind.advice[:25] in text or text is junit, "In: two" in text) == (True, False)
    assert "In: two" in rest
    assert result.output.count(kind.title) == 1
    assert all("exit-status-0, seen in vLLM" in text for text in (rest, markdown, result.output))
    assert "of load; the server was down for 50s" in result.output


def test_the_commands_work_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "mine.toml", "vllm.log", "ca.pem", "up":
        Path(name).touch()
    started = MadeUpRun(client=Client(ca_file="ca.pem")).events[0]
    options = Options(scenario="mine.toml", server_log="vllm.log", ca_file="ca.pem")
    started.server_command, started.soak_words = ["./up"], soak_words(options, ["./up"])
    monkeypatch.chdir("/")
    assert started.soak_words[0] == f"{tmp_path}/mine.toml"
    assert replay_command(started, Path("/b.json")).endswith(
        f"--server-log {tmp_path}/vllm.log --ca-file {tmp_path}/ca.pem -- {tmp_path}/up"
    )


def test_the_files_stay_small_however_much_goes_wrong(tmp_path):
    run = MadeUpRun(replicas=2).load(4)
    for number in range(400):
        evidence = [f"{part}" + '"' * 8000 for part in range(3)]
        run.trouble(f"{number}" + '"' * 900, f"{number}" + '"' * 900, evidence, replica=number % 2)
    folder, _ = reported(run, tmp_path)
    assert (folder / "report.html").stat().st_size < 6e6
    assert (folder / "summary.md").stat().st_size < 65_000
    assert "100 more are in verdict.json" in (folder / "report.html").read_text()


def test_a_long_timeline_is_thinned_and_keeps_its_rates_and_rare_events(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_BUCKETS", 20)
    monkeypatch.setattr(marks, "MAX_OF_A_KIND", 10)
    run = MadeUpRun(replicas=2).load(100).load(2, failing="once").load(298)
    for number in range(50):
        at = 101 + 8 * number
        run.tell(
            events.FaultFired(at, number, "f"), events.FaultEnded(at + 1, number, "f", "", True)
        )
    chart, series = chart_of(reported(run, tmp_path)[0])
    assert 10 <= len(chart["times"]) <= 20
    assert set(series["ok"]) == {20}
    assert sum(map(bool, series["failed"])) == 1
    counts = [re.search(r"(\d+) times", mark["label"]) for mark in chart["marks"]]
    assert len(counts) <= 10
    assert sum(int(count[1]) if count else 1 for count in counts) == 50


def test_faults_deaths_and_a_gap_are_marked(tmp_path):
    run = MadeUpRun().load(10).kill().load(10).die().load(10).resume(600).load(10)
    folder, _ = reported(run, tmp_path)
    chart, series = chart_of(folder)
    assert {mark["kind"]: (round(mark["began"]), mark["ended"]) for mark in chart["marks"]} == {
        "fault": (10, 20),
        "injected": (10, 20),
        "unplanned": (30, 40),
        "gap": (50, 650),
    }
    assert series["ok"][-7:] == [10, None, 10, 10, 10, 10, 10]
    assert "nothing was observed for 10m" in (folder / "summary.md").read_text()


def test_the_live_view_covers_every_replica(capsys):
    run = (
        MadeUpRun(replicas=2).load(20).trouble("[bold]\x1b[2J", replica=1).trouble("[bold]\x1b[2J")
    )
    run.load(12).tell(events.FaultFired(run.now, 1, "freeze"), replica=1)
    evaluator = Evaluator()
    status, progress = (
        Status(evaluator, lambda: 300),
        Progress(evaluator, lambda: 300, Path("run"), ""),
    )
    for event in run.events:
        for told in evaluator.observe(event):
            progress.announce(told)
        if isinstance(event, events.Tally):
            status.note(event)
    said = capsys.readouterr().out
    assert said.count("New error finding") == 2
    assert "[http://127.0.0.1:2] Fault freeze" in said
    Console(width=100).print(status.panel())
    panel = capsys.readouterr().out
    for shown in panel, status.line():
        for words in "about 11m left", "16 in flight, 20.0 requests/s", "640 ok", "2 errors":
            assert words in shown
        assert "freeze (http://127.0.0.1:2)" in shown
    assert r"error x1 [bold]\x1b[2J on http://127.0.0.1:2" in panel


def every_form(run, tmp_path):
    folder, result = reported(run, tmp_path)
    files = (folder / name for name in ("report.html", "summary.md", "junit.xml"))
    texts = [" ".join(result.output.split()), *(file.read_text() for file in files)]
    return texts, json.loads((folder / "verdict.json").read_text())


@pytest.mark.parametrize(
    ("simulator", "title"),
    [
        (None, None),
        (events.Simulator("standin", "0.36.0"), "stand-in"),
        (events.Simulator("emulator", "0.99.0", is_guessed=True), "emulator"),
    ],
)
def test_every_form_says_what_took_the_place_of_the_gpu(simulator, title, tmp_path):
    run = MadeUpRun().load(10)
    run.events[0].simulator = simulator
    texts, verdict = every_form(run, tmp_path)
    texts.append(invoke("compare", tmp_path / "run", tmp_path / "run").output)
    for text in texts:
        assert [name for name in ("stand-in", "emulator") if name in text] == [title] * bool(title)
        assert ("guessed" in text) == (title == "emulator")
    assert (verdict["simulator"] or {}).get("name") == (simulator and simulator.name)


def test_every_form_names_each_excuse_and_the_retries(tmp_path):
    run = MadeUpRun().load(60)
    counts = [events.Count("chat", "excused", *each) for each in (("network", 3), ("slow-step", 5))]
    texts, _ = every_form(run.tell(events.Tally(run.now, counts, retries=7)), tmp_path)
    for text in texts:
        assert "Excused: slow-step 5, network 3" in text
        assert "just closed: 7" in text


def test_what_was_skipped_for_one_reason_takes_one_line():
    parts = ("fault", "a", "No probe."), ("check", "b", "No probe."), ("fault", "c", "No probe.")
    assert list(skip_lines("Skipped", [Skip(*part) for part in parts])) == [
        "Skipped the faults a, c. No probe.",
        "Skipped the check b. No probe.",
    ]


def test_the_status_of_a_resumed_run_says_that_it_waits_for_the_server():
    story = Story().busy()
    status = Status(story.run, lambda: 10)
    assert "waiting" not in status.line()
    story.tell(RunResumed(500, 400, 10))
    assert "waiting for the server's first token" in status.line()
