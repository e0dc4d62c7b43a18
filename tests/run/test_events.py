"""Checks see the same events live and stored, a plugin's among them."""

import json
import sqlite3
from contextlib import closing
from random import Random
from typing import Any, Literal

import pytest
from msgspec import Struct, ValidationError

from chaos import events
from chaos.checks import CHECKS, Check
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.reevaluate import StoredRun, reevaluate
from chaos.monitors.recorder import Recorder
from chaos.report.timeline import Timeline
from chaos.store.journal import Journal, read_journal
from chaos.util.errors import UsageError
from chaos.util.text import OwnText, Redactor
from tests.checks.story import CORRUPT, Story, attempt, incident
from tests.harness import mock_command, soak, soaking
from tests.public.commands import cli

PRIVATE = "a private prompt"
PLUGIN = """
from chaos.util import clock
from chaos.checks import Check
from chaos.events import Event
from chaos.faults import ScheduledFault

class Scraped(Event):
    status: int
    said: str

class Scrape(ScheduledFault):
    name = "scrape"
    summary = "Reads /metrics."

    async def inject(self, reach):
        reach.record(Scraped(clock.now(), (await reach.api.get("/metrics")).status, "private"))
        return "the metrics"

class Reader(Check):
    name = "reader"
    summary = "Reads what the fault recorded."

    def observe(self, event):
        if isinstance(event, Scraped):
            self.report(f"scraped:{event.status}", "error", event.said)

    def doubts(self):
        return ["The reader has a doubt."]
"""


class Part(Struct):
    text: str


class Heard(events.Event):
    said: str
    label: OwnText
    state: Literal["calm", "loud"]
    parts: list[Part]
    by_word: dict[str, int]
    anything: Any = None


class Witness(Check):
    """Its findings change with any event that it gains or loses. Without a name in its body, it
    is not registered."""

    def observe(self, event):
        self.report(f"saw:{type(event).__name__}", "warning", "It came.")


Witness.name = "witness"


def random_story(rng):
    """Hours of it, with a leak that may level off."""
    story, at, levels_at = Story().busy(), 100, rng.uniform(3000, 12000)
    for number in range(1, 60):
        for _ in range(rng.randint(1, 12)):
            at += rng.choice((1, 1, 70))
            used = {"api": events.ResourceUsage(1, int(1e9 + 1e5 * min(at, levels_at)))}
            story.tell(events.ServerSample(at, rng.random()), events.ResourceSample(at, used))
        match rng.randrange(60):
            case 0:
                story.kill(at, at + 9, number, exit_status=0)
            case 1:
                story.sign(at, rng.choice(("hang", "refused", "unreachable"))).back(at + 9)
            case 2 | 3:
                story.tell(events.Logged(at, incident("cancelled_error", at)))
            case 4 | 5:
                story.requests(attempt(at, "cut"), attempt(at, violations=[CORRUPT]))
        at += 10
        story.busy(20).settle(at)
    story.end(at=at)
    return story


def live(path, told, checks=CHECKS, omit_prompts=False):
    with closing(Journal(path, Redactor(), omit_prompts)) as journal:
        recorder = Recorder(journal.append, Evaluator(checks))
        for event in told:
            recorder.record(event)
    return recorder.evaluator.verdict()


@pytest.mark.parametrize("seed", range(6))
def test_a_stored_run_gets_the_verdict_that_it_got_live(tmp_path, seed):
    story, checks = random_story(Random(seed)), [*CHECKS, Witness]
    verdict, evaluator = live(tmp_path / "journal", story.events, checks), Evaluator(checks)
    stored = StoredRun(read_journal(tmp_path / "journal"))
    assert reevaluate(stored, evaluator, Timeline(evaluator).observe) == (verdict, [])
    seen = {finding.signature: finding.count for finding in verdict.findings}
    assert 0 < seen["saw:ServerSample"] < seen["saw:ResourceSample"]


@pytest.mark.parametrize(
    ("ending", "recovered", "at"),
    [
        (events.ServerUp(260), True, 260),
        (events.RunEnded(260, "stopped"), False, 260),
        (events.RunResumed(900, 250), False, 250),
    ],
)
def test_every_outage_starts_gets_a_kind_and_ends(ending, recovered, at):
    evaluator = Story().evaluator
    told = events.OutageSignal(200, "exit", ""), events.OutageSignal(201, "refused", ""), ending
    started, classified, ended = (one for event in told for one in evaluator.observe(event)[1:])
    assert started == events.OutageStarted(200, started.outage)
    assert classified == events.OutageClassified(at, started.outage)
    assert ended == events.OutageEnded(at, started.outage, recovered)
    assert started.outage.kind == "death"


def test_omit_prompts_masks_all_text_that_is_not_declared_ours(tmp_path):
    heard = Heard(
        1, PRIVATE, "mine", "loud", [Part(PRIVATE)], {PRIVATE: 2, "b": 3}, {"a": [PRIVATE]}
    )
    row = events.AnswerCount("chat", "chat", "looping", True, 1, 1, PRIVATE)
    live(tmp_path / "journal", [heard, events.Tally(2, answers=[row])], omit_prompts=True)
    kept, tally = read_journal(tmp_path / "journal")
    assert PRIVATE not in repr([kept, tally])
    assert (kept.label, kept.state, list(kept.by_word.values())) == ("mine", "loud", [2, 3])


def test_omit_prompts_changes_no_finding(tmp_path):
    story = Story().busy().kill(200, 260, exit_status=0)
    story.tell(events.Logged(280, incident("cancelled_error", 280)))
    story.sign(300, "log", incident("engine_death", 300)).back(360)
    plain = story.requests(attempt(400, violations=[CORRUPT]), attempt(401, "cut")).end()
    masked = live(tmp_path / "journal", story.events, omit_prompts=True)
    before, after = ([(f.signature, f.check, f.count) for f in v.findings] for v in (plain, masked))
    assert (before, plain.totals, plain.workloads) == (after, masked.totals, masked.workloads)


def test_an_event_that_is_not_as_declared_stays_out_of_the_journal(tmp_path):
    with pytest.raises(ValidationError, match="state"):
        live(tmp_path / "journal", [events.Listening(1), Heard(2, "", "", "odd", [], {})])
    assert list(read_journal(tmp_path / "journal")) == [events.Listening(1)]


def test_an_unknown_event_that_is_no_plugins_is_damage(tmp_path):
    live(tmp_path / "journal", [events.Listening(1)])
    with closing(sqlite3.connect(tmp_path / "journal")) as database, database:
        database.execute("UPDATE events SET kind = 'Listenin'")
    with pytest.raises(UsageError, match="Listenin: there is no such event"):
        list(read_journal(tmp_path / "journal"))


def test_a_plugins_fault_tells_its_check_through_a_resume_and_a_report(tmp_path):
    plugin, scenario = tmp_path / "plugin.py", tmp_path / "scenario.toml"
    plugin.write_text(PLUGIN)
    scenario.write_text(
        'duration = "6s"\nusers = 1\nplugins = ["plugin.py"]\nworkloads = { chat = 1 }\n'
        'faults = [{ name = "scrape", at = "0s" }]\n'
    )
    words = [str(scenario), "--omit-prompts", "--resume", "--", *mock_command()]
    with soaking(tmp_path, *words) as first:
        first.wait_for("Fault scrape is over")
        first.process.terminate()
        first.finish()
    run = soak(tmp_path, *words)
    assert "Resuming" in run.output
    folders = [run.folder, tmp_path / "with", tmp_path / "without"]
    cli("report", run.folder, "--out", folders[1], "--plugin", plugin)
    cli("report", run.folder, "--out", folders[2])
    for folder in folders:
        verdict = json.loads((folder / "verdict.json").read_text())
        assert [(f["signature"], f["count"]) for f in verdict["findings"]] == [("scraped:200", 1)]
        assert verdict["reasons"][0] == "[omitted]"
        assert "The reader has a doubt." in verdict["reasons"]
