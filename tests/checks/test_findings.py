"""A finding's identity is its cause, whatever faults were active and in whatever order."""

from random import Random
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.checks import CHECKS, Check, FindingKind
from chaos.checks.base import Finding
from chaos.core.findings import KINDS, signature_of
from chaos.evaluate.evaluator import Evaluator
from chaos.evaluate.reevaluate import StoredRun, reevaluate
from chaos.protocol import Violation
from chaos.scenario import Gate, Waiver
from chaos.state.symptoms import request_kind
from chaos.store.migration import upgrade_event, upgrade_finding
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.checks.story import Story, attempt, found, incident, refusal

HTTP_500 = "requests:http-500:chat:no"
HAPPENINGS = {
    HTTP_500: lambda story, at: story.requests(refusal(at, 500)),
    "cancel_scope:KeyError": lambda story, at: story.tell(
        events.Logged(at, incident("cancel_scope", at))
    ),
    "engine_death:unknown-cause": lambda story, at: story.sign(at, "exit").back(at + 2),
}


def run_with(occurrences, waivers=(), **scenario):
    """Each occurrence is a cause, and the harmless fault that is active then, if any."""
    story = Story(waivers=[Waiver(one, one) for one in waivers], **scenario).busy(1000)
    for number, (cause, fault) in enumerate(occurrences, 1):
        at = 100 + 30 * number
        if fault:
            story.fire(at, number, fault, lethal=False, excuses=[])
        HAPPENINGS[cause](story, at + 1).settle(at + 10)
        if fault:
            story.heal(at + 11, number, fault)
    return story.end()


@pytest.mark.parametrize("cause", HAPPENINGS)
@pytest.mark.parametrize(
    ("faults", "suffixes", "result"),
    [
        (["nudge", None], ["@nudge"], "fail"),
        ([None, "nudge"], ["@nudge"], "fail"),
        ([None, "nudge"], ["@*"], "fail"),
        (["nudge", None], [""], "pass"),
        (["nudge", "nudge"], ["@nud*"], "pass"),
        (["nudge", "poke"], ["@nudge"], "fail"),
        (["nudge", "poke"], ["@nudge", "@poke"], "pass"),
    ],
)
def test_a_finding_is_waived_when_each_occurrence_is(cause, faults, suffixes, result):
    verdict = run_with([(cause, fault) for fault in faults], [cause + end for end in suffixes])
    (finding,) = verdict.findings
    assert (verdict.verdict, finding.signature, finding.count) == (result, cause, 2)
    assert finding.faults == {fault: faults.count(fault) for fault in faults if fault}


@pytest.mark.parametrize("seed", range(40))
def test_the_verdict_does_not_depend_on_the_order_of_failures(seed):
    rng = Random(seed)
    causes = rng.sample(sorted(HAPPENINGS), rng.randint(1, 2))
    occurrences = [(rng.choice(causes), rng.choice([None, "nudge", "poke"])) for _ in range(6)]
    patterns = [cause + end for cause in causes for end in ("", "@*", "@nudge", "@poke")]
    waivers = rng.sample(patterns, rng.randint(0, 3))
    gate = Gate(failure_rate=rng.choice([None, 0.0025]), unplanned_deaths=rng.randrange(4))

    def judged():
        rng.shuffle(occurrences)
        verdict = run_with(occurrences, waivers, gate=gate)
        return verdict.verdict, {
            f.signature: (f.severity, f.count, f.faults, f.waiver_reason) for f in verdict.findings
        }

    assert judged() == judged() == judged()


def test_a_waived_occurrence_does_not_use_up_the_gate():
    death = "engine_death:unknown-cause"
    occurrences, gate = [(death, "nudge"), (death, None)], Gate(unplanned_deaths=1)
    assert run_with(occurrences, gate=gate).verdict == "fail"
    assert run_with(occurrences, [f"{death}@nudge"], gate=gate).verdict == "pass"


def test_the_aftermath_is_signed_only_with_a_fault_that_caused_it():
    story = Story().busy().kill(150, 160, orphans=["7"])
    story.fire(200, 2, "nudge", lethal=False, excuses=[]).sign(201, "exit").back(205, orphans=["8"])
    assert {f.signature: f.faults for f in story.heal(206, 2, "nudge").end().findings} == {
        "aftermath:orphans@kill-engine": {"kill-engine": 1},
        "aftermath:orphans": {"nudge": 1},
        "engine_death:unknown-cause": {"nudge": 1},
    }


@pytest.mark.parametrize("severity", ["ERROR", "fatal", "", None])
def test_an_unknown_severity_is_no_pass(severity):
    story = Story().busy()
    Check.report(story.evaluator.check(CHECKS["requests"]), "mine", severity, "Wrong.")
    verdict = story.end()
    assert (verdict.verdict, found(verdict)) == ("fail", {"mine": "error"})
    with pytest.raises(UsageError, match="error, warning"):
        FindingKind("mine", severity, "Title.", "Meaning.", "Advice.")


@pytest.mark.parametrize("check", ["mine", "exception"])
def test_a_violation_is_an_error_even_without_evidence_or_under_a_warnings_name(check):
    story = Story().busy().requests(attempt(200, violations=[Violation(check, "wrong", "")]))
    assert found(story.end()) == {f"{check}:wrong:chat": "error"}


def test_a_violation_has_the_kind_that_is_declared_for_it():
    FindingKind("rude", "warning", "An answer was rude.", "Users leave.", "Mend it.", check="rude")
    story = Story().busy().requests(attempt(200, violations=[Violation("rude", "word", "Bah.")]))
    (finding,) = story.end().findings
    assert (finding.severity, finding.advice) == ("warning", "Mend it.")
    assert not finding.baseline_softens


def test_the_gate_covers_a_plugins_kinds_without_the_plugin(monkeypatch):
    words = "error", "Title.", "Meaning.", "Advice."
    slow = FindingKind("slow", *words, covered_by="failure_rate")
    FindingKind("curt", *words, check="curt", covered_by="failure_rate")
    story = Story(gate=Gate(failure_rate=0.1)).busy()
    story.requests(attempt(200, violations=[Violation("curt", "word", "No.")]))
    story.evaluator.check(CHECKS["requests"]).report_finding(slow)
    live = story.end()
    story.history.started.scenario.plugins.append("mine.py")
    for name in "slow", "curt":
        monkeypatch.delitem(KINDS, name)
    request_kind.cache_clear()

    def judged(amend=None):
        return reevaluate(StoredRun(story.events, False, live), Evaluator(), Mock(), [], amend)[0]

    assert live.verdict == judged().verdict == "pass"
    assert found(live) == found(judged()) == {"slow": "warning", "curt:word:chat": "warning"}
    ungated = judged(lambda run: replace(run, scenario=replace(run.scenario, gate=Gate())))
    assert found(ungated) == {"slow": "error", "curt:word:chat": "error"}


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ({"covered_by": "failure-rate"}, "failure_rate, unplanned_deaths"),
        ({"needs": ("logs",)}, "log, probe"),
        ({"needs": "log"}, "must be a tuple"),
    ],
)
def test_a_kinds_misspelled_option_is_refused(option, said):
    with pytest.raises(UsageError, match=said):
        FindingKind("mine", "error", "Title.", "Meaning.", "Advice.", **option)


def test_a_check_whose_body_would_never_run_is_refused():
    async def waits(self, event): ...

    def yields(self, outage):
        yield

    for members in {"observe": waits}, {"observe_outage": yields}:
        with pytest.raises(UsageError, match="plain def"):
            type("Mine", (Check,), members)


def test_what_a_check_reports_with_its_doubts_is_in_the_first_verdict():
    class Late(Check):
        def doubts(self):
            self.report("late", "error", "Too late.")
            return ()

    Late.name = "late"
    assert found(Story(checks=[Late]).busy().end()) == {"late": "error"}


def test_a_kinds_name_is_taken_once():
    with pytest.raises(UsageError, match="already"):
        FindingKind("contamination", "warning", "Title.", "Meaning.", "Advice.")


def test_a_short_secret_is_taken_out_of_a_detail():
    assert "hunter" not in str(Redactor(["hunter"]).values({"detail": ["chat", "bad-key-hunter"]}))


def test_every_kind_is_found_again_from_its_format_1_signature():
    CHECKS.discover()
    for name in KINDS:
        old = Finding(signature_of(name, ["x", "y"]), "check", "error", "Wrong.", 1, 0, 0)
        new = upgrade_finding(old)
        assert (new.kind, new.detail, new.signature) == (name, ("x", "y"), old.signature)


def test_a_format_1_run_and_baseline_lose_their_coincidences():
    names = f"{HTTP_500}@nudge", HTTP_500
    story = Story().busy()
    story.history.started.baseline = events.Baseline("old", 100, dict.fromkeys(names, 50), {})
    story.history.started.baseline = upgrade_event(story.history.started).baseline
    troubles = [events.Trouble(name, "requests", "error", "No.", 50) for name in names]
    story.tell(upgrade_event(events.Tally(200, troubles=troubles)))
    (finding,) = story.end().findings
    assert (finding.signature, finding.count, finding.faults) == (HTTP_500, 100, {"nudge": 50})
    assert "baseline" in finding.allowance
