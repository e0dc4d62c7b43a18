import pytest

from chaos import events
from chaos.checks import CHECKS, Check
from chaos.checks.base import LONGEST_EVIDENCE
from chaos.core.findings import MAX_EVIDENCE, MAX_SIGNATURES
from chaos.protocol import Violation
from chaos.scenario import Waiver
from tests.checks.story import Story, attempt, found, incident, refusal

WARNING = events.Logged(200, incident("exception", 200))


def test_a_clean_run_passes():
    verdict = Story(named=["workload chat"]).busy().end()
    assert (verdict.verdict, verdict.reasons, verdict.totals.ok) == ("pass", [], 100)


def test_fail_outranks_inconclusive():
    assert Story().busy().requests(attempt(200, "cut")).end("stopped").verdict == "fail"


@pytest.mark.parametrize(("strict", "result"), [(False, "pass"), (True, "fail")])
def test_warnings_fail_only_a_strict_run(strict, result):
    assert Story(strict=strict).busy().tell(WARNING).end().verdict == result


def test_a_waived_finding_is_shown_and_fails_nothing():
    story = Story(strict=True, waivers=[Waiver("requests:connection-cut:*", "Known.")]).busy()
    story.requests(attempt(200, "cut")).settle(210)
    verdict = story.evaluator.verdict()
    assert verdict.verdict == "pass"
    assert [(f.waived, f.waiver_reason) for f in verdict.findings] == [(True, "Known.")]
    assert story.requests(refusal(300, 500)).end().verdict == "fail"


@pytest.mark.parametrize(
    ("trouble", "doubt"),
    [
        (lambda s: s.requests(*[refusal(200, 429)] * 2), "2 shed"),
        (lambda s: s.requests(*[attempt(200, "out-of-ports")] * 6), "tester-out-of-ports: 6"),
        (lambda s: s.requests(undelivered=6), "undelivered: 6"),
        (lambda s: s.requests(*[attempt(200, was_retried=True)] * 10), "sent again"),
        (lambda s: s.requests(lag=300), "paused"),
        (lambda s: s.tell(events.SourceStatus(500, "log", False)), "log could not be read for 8m"),
        (lambda s: s.sign(200, "unreachable").back(500), "could not be reached for 5m"),
        (lambda s: s.tell(events.TesterError(200, "load", "KeyError")), "load crashed: KeyError"),
    ],
)
def test_doubts(trouble, doubt):
    verdict = trouble(Story().busy()).end()
    assert verdict.verdict == "inconclusive"
    assert [doubt in reason for reason in verdict.reasons] == [True]


def test_a_little_of_each_trouble_leaves_no_doubt():
    story = Story().busy().requests(refusal(200, 429), undelivered=3, lag=5)
    story.tell(events.SourceStatus(300, "log", False), events.SourceStatus(310, "log", True))
    assert story.sign(400, "unreachable").back(410).end().verdict == "pass"


def test_a_run_that_was_stopped_or_did_nothing_is_inconclusive():
    assert Story().busy().end("stopped", at=160).reasons == [
        "The run ended after 1m of 15m: it was stopped."
    ]
    assert Story().end().reasons == ["No request succeeded."]


def test_what_the_user_named_must_do_its_job():
    story = Story(named=["fault kill-engine", "workload tools"]).busy()
    story.fire(200).heal(200, took_effect=False)
    assert story.tell(events.Skipped(100, "workload", "tools", "No parser.")).end().reasons == [
        "The fault kill-engine never did its job.",
        "The workload tools never did its job. No parser.",
    ]


@pytest.mark.parametrize("method", ["__init__", "observe", "doubts", "why_skipped"])
def test_a_crashing_check_is_a_doubt_and_the_others_go_on(method):
    broken = type("Broken", (Check,), {method: lambda *_: 1 / 0})
    broken.name = "broken"  # Set late, so that it is not registered.
    verdict = Story(checks=[broken, *CHECKS]).busy().tell(WARNING).end()
    assert (verdict.verdict, found(verdict)) == ("inconclusive", {"exception:KeyError": "warning"})
    assert verdict.reasons[0].startswith("The check broken crashed: ZeroDivisionError")


def test_without_a_log_cancellations_are_not_zero():
    verdict = Story(sees=()).busy().end()
    assert verdict.totals.cancelled_errors is None
    assert "--server-log" in {skip.name: skip.reason for skip in verdict.skipped}["logged-errors"]


def test_findings_and_evidence_are_bounded_and_no_failure_is_lost():
    story = Story()
    for second in range(200, 230):
        for kind in range(100):
            detail = f"{second}-{kind}" if kind else "common"
            broken = Violation("usage", detail, f"At {second}.\n" + "x" * 20_000)
            story.requests(attempt(second, violations=[broken]))
        story.settle(second)
    findings = story.end().findings
    assert len(findings) <= MAX_SIGNATURES + 1
    assert sum(finding.count for finding in findings) == 3000
    assert max(len(finding.evidence) for finding in findings) == MAX_EVIDENCE
    assert max(len(text) for f in findings for text in f.evidence) == LONGEST_EVIDENCE


def test_a_traceback_that_vllm_handled_is_no_finding():
    story = Story().busy()
    story.tell(events.Logged(200, incident("exception", 200, "refusal", handled=True)))
    story.tell(events.Logged(201, incident("exception", 201, "bug")))
    assert found(story.end()) == {"exception:bug": "warning"}


def test_a_cut_is_only_a_warning_for_invalid_input_that_got_no_token():
    before = attempt(200, "cut", started=199, last_progress=199, is_invalid=True)
    after = attempt(200, "cut", started=198, last_progress=199, is_invalid=True)
    assert found(Story().busy().requests(before, after).end()) == {
        "invalid-input:connection-cut:chat": "warning",
        "requests:connection-cut:chat": "error",
    }
