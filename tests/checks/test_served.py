"""A pass means that the server served."""

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.protocol import Violation
from chaos.report.words import strength_lines
from chaos.scenario import Client, Duration, Gate, Stage, Waiver
from tests.checks.story import CORRUPT, Story, attempt, found, refusal

BAD_GATEWAY = refusal(200, 502, "Bad Gateway", "")
DENIED = ("failed", "requests:denied-401")


@pytest.mark.parametrize("status", [401, 403, 407, 502, 503, 504])
def test_what_a_gateway_turns_away_has_failed_and_its_status_is_named(status):
    story = (
        Story(gate=Gate(failure_rate=0)).busy().requests(refusal(200, status, "Please retry.", ""))
    )
    verdict = story.end()
    assert (verdict.verdict, verdict.totals.failed) == ("fail", 1)
    assert any(f"HTTP {status}" in reason for reason in verdict.reasons)


def test_a_502_fails_though_the_server_behind_the_gateway_lived():
    story = Story().requests(BAD_GATEWAY).sign(201, "gateway").back(210, same_process=True)
    assert story.settle(212) == {("failed", "requests:gateway-502"): 1}


@pytest.mark.parametrize(
    ("status", "excuses", "outcome"),
    [
        (502, ["cut"], "excused"),
        (502, ["stall"], "failed"),
        (504, ["stall"], "excused"),
        (401, ["error", "cut", "unreachable", "stall"], "failed"),
    ],
)
def test_a_fault_excuses_what_a_gateway_makes_of_its_harm(status, excuses, outcome):
    story = Story().fire(199, name="nudge", lethal=False, excuses=excuses)
    ((given, _),) = story.requests(refusal(200, status, "No.", "")).settle(210)
    assert given == outcome


def test_a_refused_key_is_excused_only_by_a_new_one():
    story = Story(client=Client(api_key_file="key")).requests(refusal(200, 401))
    assert story.settle(240) == {}
    story.classifier.note_key_change(250)
    assert story.settle(251) == {("excused", "key-rotation"): 1}
    assert story.requests(refusal(260, 401)).settle(400) == {DENIED: 1}


def test_a_refused_key_that_goes_on_working_was_not_rotated():
    story = Story(client=Client(api_key_file="key")).requests(refusal(200, 401), attempt(205))
    assert DENIED in story.settle(206)


def test_the_verdict_lists_each_excuse():
    story = Story().busy().kill(200, 260).requests(*[attempt(201, "cut")] * 2)
    totals = story.requests(attempt(300, "out-of-ports")).end().totals
    assert totals.excuses == {"kill-engine": 2, "tester-out-of-ports": 1}


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({}, "inconclusive"),
        ({"gate": Gate(unserved_rate=0.2)}, "pass"),
        ({"stages": [Stage("burst", Duration(900))]}, "pass"),
    ],
)
def test_shed_load_is_always_shown_and_no_pass_outside_bursts(fields, result):
    verdict = Story(**fields).busy().requests(*[refusal(200, 429)] * 10).end()
    assert (verdict.verdict, found(verdict)) == (result, {"overload:shed": "warning"})


@pytest.mark.parametrize(
    ("spoiled", "hidden"),
    [
        (attempt(200, "cut", violations=[CORRUPT]), "requests:connection-cut:chat"),
        (
            attempt(200, violations=[CORRUPT, Violation("usage", "wrong", "No.")]),
            "usage:wrong:chat",
        ),
    ],
)
def test_a_waived_violation_hides_no_other(spoiled, hidden):
    verdict = Story(waivers=[Waiver("logprobs:*", "Known.")]).busy().requests(spoiled).end()
    assert (verdict.verdict, verdict.totals.failed) == ("fail", 1)
    assert [f.signature for f in verdict.findings if not f.waived] == [hidden]


def test_deaths_that_could_not_be_seen_are_not_ruled_out():
    verdict = Story(sees=("health",)).busy().end()
    assert verdict.strength.deaths_per_million_under is None
    assert "No unplanned death" not in " ".join(strength_lines(verdict.strength))
    assert "engine-death" in [skip.name for skip in verdict.skipped]


@pytest.mark.parametrize(("sees", "result"), [((), "inconclusive"), (("metrics",), "pass")])
@pytest.mark.parametrize(
    "trouble",
    [lambda s: s.tell(events.ServerStall(400, 8)), lambda s: s.requests(*[BAD_GATEWAY] * 4)],
)
def test_what_may_have_been_a_restart_is_a_doubt_where_none_would_show(sees, result, trouble):
    assert trouble(Story(sees=sees, gate=Gate(failure_rate=0.1)).busy()).end().verdict == result


def with_baseline(story, **workloads):
    baseline = events.Baseline("old", 100, {}, {}, workloads)
    return story.tell(replace(story.history.started, baseline=baseline))


def test_a_workload_that_ran_and_never_did_its_job_is_no_pass():
    idle = [attempt(200)] * 40
    assert Story().requests(*idle).end().reasons == ["The workload chat never did its job."]
    verdict = with_baseline(Story(), chat=5).requests(*idle).end()
    assert found(verdict) == {"regression:workload:chat": "error"}


@pytest.mark.parametrize(("is_unsupported", "result"), [(True, "fail"), (False, "pass")])
def test_a_workload_that_the_server_no_longer_supports_is_a_regression(is_unsupported, result):
    skipped = events.Skipped(100, "workload", "tools", "No.", is_unsupported)
    assert with_baseline(Story(), tools=5).tell(skipped).busy().end().verdict == result


@pytest.mark.parametrize(
    ("waived", "result"), [("regression:workload:tools", "pass"), ("regression:*", "inconclusive")]
)
def test_the_loss_of_a_named_workload_is_accepted_by_its_full_signature(waived, result):
    story = Story(named=["workload tools"], waivers=[Waiver(waived, "Nobody uses it.")])
    skipped = events.Skipped(100, "workload", "tools", "No parser.", is_unsupported=True)
    assert story.tell(skipped).busy().end().verdict == result


def test_a_client_that_a_kill_left_hanging_has_failed_though_we_gave_up_on_it():
    story = Story().fire(200).sign(200.1, "exit")
    story.requests(attempt(231, "interrupted", last_progress=200))
    story.requests(attempt(231, "interrupted", last_progress=200, was_slowed=True))
    assert story.back(260, clients_waiting=1).heal(260).settle(270) == {
        ("failed", "aftermath:clients-left-hanging@kill-engine"): 1,
        ("abandoned", "end-of-run"): 1,
    }


@pytest.mark.parametrize(
    ("tokens_a_second", "outcome"), [(0.5, "failed"), (30, "abandoned"), (None, "excused")]
)
def test_a_request_with_no_answer_at_the_end_is_judged_by_the_engines_work(
    tokens_a_second, outcome
):
    story = Story()
    for at in range(200, 330) if tokens_a_second else ():
        story.classifier.stalls.note_sample(
            events.ServerSample(at, generated_tokens=at * tokens_a_second)
        )
    ((given, _),) = story.requests(attempt(325, "interrupted", last_progress=200)).settle(330)
    assert given == outcome


def test_a_queue_does_not_excuse_a_request_that_much_later_ones_passed():
    story = Story()
    for at in range(195, 330):
        story.classifier.stalls.note_sample(events.ServerSample(at, waiting=9, generated_tokens=at))
    story.requests(attempt(300, started=290), attempt(320, "no-first-token", last_progress=200))
    assert ("failed", "stall:no-first-token:chat") in story.settle(330)


def test_a_request_that_got_its_turn_because_ours_gave_up_did_not_pass_it():
    story = Story()
    story.requests(attempt(320.6, started=290), attempt(320.2, "no-first-token", last_progress=200))
    assert ("excused", "stall:overload") in story.settle(330)


@pytest.mark.parametrize("is_slow_start", [True, False])
def test_a_slow_start_excuses_the_requests_that_met_it(is_slow_start):
    story = Story().busy().tell(events.ServerStall(150, 45, is_slow_start))
    story.classifier.stalls.note_sample(events.ServerSample(104, running=4))
    verdict = story.requests(attempt(135, "stalled", last_progress=105)).end()
    expected = {"slow-start": "warning"} if is_slow_start else {"stall:server-frozen": "error"}
    assert found(verdict) == expected


def test_a_server_is_warm_after_a_hundred_requests_until_it_is_restarted():
    story = Story()
    assert story.state.is_warming_up(110)
    assert not story.state.is_warming_up(300)
    story.busy().settle(105)
    assert not story.state.is_warming_up(110)
    assert story.kill(400, 460).state.is_warming_up(470)


@pytest.mark.parametrize(
    ("had", "trial", "result"),
    [
        ({"n": 1}, events.FeatureTrial("refused"), "fail"),
        ({"n": 20}, events.FeatureTrial("works", limit=5), "fail"),
        ({"n": 5}, events.FeatureTrial("works", limit=20), "pass"),
        ({"n": 1}, events.FeatureTrial("no effect"), "inconclusive"),
        ({"seed": 1}, events.FeatureTrial("refused"), "pass"),
        ({}, events.FeatureTrial("no answer"), "inconclusive"),
    ],
)
def test_a_features_trial_beside_the_baselines(had, trial, result):
    story, baseline = Story(), events.Baseline("old", 100, {}, {}, features=had)
    load = replace(story.history.load, trials={"n": trial})
    story.tell(replace(story.history.started, baseline=baseline), load)
    assert story.busy().end().verdict == result
