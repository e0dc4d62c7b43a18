from itertools import permutations

import pytest

from chaos.events import Aftermath, FatalInput, Logged, RecoveryFailed
from chaos.scenario import Waiver
from chaos.triage import Incident
from chaos.triage.known import root_cause
from tests.checks.story import Story, deaths, found, incident

DEATH = incident("engine_death", 200)
UNKNOWN = "engine_death:unknown-cause"


@pytest.mark.parametrize("injected", [False, True])
def test_signs_in_any_order_are_one_death(injected):
    for order in permutations(["exit", "errors", "log", "refused"]):
        story = Story().busy()
        if injected:
            story.fire(199.9)
        for place, kind in enumerate(order * 2):
            story.sign(200 + place / 10, kind, DEATH if kind == "log" else None)
        verdict = story.back(260).end()
        assert deaths(verdict) == ((1, 0) if injected else (0, 1))
        assert found(verdict) == ({} if injected else {"engine_death:KeyError": "error"})


def test_a_limit_of_the_emulator_is_a_doubt_and_hides_no_real_death():
    cause = root_cause("EmulatorLimitError", "It lacks Gluon.")
    limit = Incident("engine_death", 200, ("emulator-limit",), cause, "Traceback")
    verdict = Story().busy().sign(200, "log", limit).back(260).end()
    assert (verdict.verdict, verdict.findings) == ("inconclusive", [])
    assert "limit of the emulator, not a defect of vLLM: It lacks Gluon." in verdict.reasons[0]
    story = Story().busy().sign(200, "log", limit).back(260).sign(300, "exit").back(360)
    assert found(story.end()) == {UNKNOWN: "error"}


def test_an_input_that_meets_a_limit_of_the_emulator_is_not_called_fatal():
    cause = root_cause("EmulatorLimitError", "It lacks Gluon.")
    limit = Incident("engine_death", 200, ("emulator-limit",), cause, "Traceback")
    story = Story().busy().sign(200, "log", limit)
    story.tell(FatalInput(201, "boundary", "top_k=3", "/v1/completions"))
    verdict = story.back(260).end()
    assert (verdict.verdict, verdict.findings) == ("inconclusive", [])
    assert any("top_k=3" in reason for reason in verdict.reasons)


def test_each_death_after_a_restart_counts():
    story = Story().kill(200, 260).sign(300, "exit").back(360).sign(400, "errors").back(460)
    verdict = story.kill(500, 560, number=2).end()
    assert deaths(verdict) == (2, 2)
    assert [(f.signature, f.count) for f in verdict.findings] == [(UNKNOWN, 2)]


@pytest.mark.parametrize(("status", "signature"), [(-11, "engine_death:segfault"), (-9, UNKNOWN)])
def test_a_crash_that_logs_nothing_is_named_by_its_signal(status, signature):
    story = Story().sign(200, "exit").back(260, exit_status=status)
    assert found(story.end()) == {signature: "error"}


def test_the_log_outranks_a_crash_on_the_way_down():
    story = Story().sign(200, "log", DEATH).back(260, exit_status=-6)
    assert found(story.end()) == {"engine_death:KeyError": "error"}


def test_late_news_of_a_death_is_not_another():
    assert deaths(Story().kill(200, 260).sign(200.5, "log", DEATH).end()) == (1, 0)


def test_a_death_right_after_the_recovery_is_not_the_faults():
    story = Story().fire(200).sign(200.1, "exit").back(260).sign(260.01, "exit").heal(260.05)
    assert deaths(story.end()) == (1, 1)


def test_a_death_just_before_the_kill_is_not_the_faults():
    story = Story().fire(200.5).sign(200.6, "exit").sign(200, "log", DEATH)
    assert deaths(story.back(260).end()) == (0, 1)


def test_a_kill_that_missed_accounts_for_no_death():
    story = Story().fire(200).heal(200, took_effect=False).sign(200.1, "exit")
    assert deaths(story.end()) == (0, 1)


def test_a_stop_between_the_kill_and_its_first_sign_blames_nobody():
    verdict = Story().busy().fire(200).heal(200.05).sign(200.1, "exit").end("stopped", at=201)
    assert (verdict.verdict, deaths(verdict)) == ("inconclusive", (1, 0))


def test_a_death_names_the_harmless_fault_that_was_active():
    story = Story().fire(199, name="nudge", lethal=False, excuses=[]).sign(200, "exit")
    assert found(story.end()) == {UNKNOWN: "error"}


@pytest.mark.parametrize(
    ("reason", "others", "signature"),
    [
        ("requested", ["exit"], "server-stopped"),
        ("requested", ["errors", "exit"], "server-stopped"),
        ("no-reason-given", ["exit"], "server-stopped"),
        ("no-reason-given", ["errors", "exit"], UNKNOWN),
    ],
)
def test_a_shutdown_that_we_did_not_ask_for(reason, others, signature):
    story = Story().sign(200, "stop", incident("orderly_stop", 200, f"{reason}"))
    for kind in others:
        story.sign(201, kind)
    verdict = story.back(260).end()
    assert found(verdict) == {signature: "error"}
    assert deaths(verdict) == (0, signature == UNKNOWN)


def test_an_orderly_fault_causes_no_death():
    story = Story().busy().fire(200, orderly=True).sign(201, "errors").sign(202, "exit")
    verdict = story.back(260, exit_status=0).heal(260).end()
    assert (verdict.verdict, verdict.findings, deaths(verdict)) == ("pass", [], (0, 0))


@pytest.mark.parametrize(
    ("kind", "sees", "same_process", "is_death"),
    [
        ("unreachable", (), None, False),
        ("refused", (), True, False),
        ("gateway", (), True, False),
        ("refused", ("process",), None, False),
        ("gateway", ("log",), None, False),
        ("refused", (), None, True),
        ("refused", ("log",), None, True),
        ("gateway", (), None, True),
        ("unreachable", (), False, True),
    ],
)
def test_a_broken_path_is_not_a_death(kind, sees, same_process, is_death):
    verdict = Story(sees=sees).busy().sign(200, kind).back(210, same_process).end()
    assert found(verdict) == ({UNKNOWN: "error"} if is_death else {"unreachable": "warning"})
    assert deaths(verdict) == (0, is_death)


def test_an_exit_status_settles_that_it_died():
    assert deaths(Story().sign(200, "refused").back(210, exit_status=1).end()) == (0, 1)


def test_a_hang_is_one_finding_and_no_death():
    verdict = Story().sign(200, "hang").back(260, health_says_ok=True, clients_waiting=3).end()
    assert (found(verdict), deaths(verdict)) == ({"hang": "error"}, (0, 0))


@pytest.mark.parametrize(
    ("state", "name", "severity"),
    [
        ({"clients_waiting": 2}, "clients-left-hanging", "error"),
        ({"health_says_ok": True}, "health-lies", "error"),
        ({"exit_status": 0}, "exit-status-0", "warning"),
        ({"orphans": ["VLLM::EngineCore"]}, "orphans", "warning"),
    ],
)
def test_what_must_follow_a_kill(state, name, severity):
    verdict = Story().kill(200, 260, **state).end()
    assert found(verdict) == {f"aftermath:{name}@kill-engine": severity}


def test_only_three_failed_recoveries_in_a_row_are_an_error():
    twice = [RecoveryFailed(at, "It died.") for at in (210, 220)]
    story = Story().busy().fire(200).sign(200.1, "exit").tell(*twice).back(260).heal(260)
    story.fire(300, 2).sign(300.1, "exit").tell(*twice)
    assert story.evaluator.verdict().verdict == "pass"
    verdict = story.tell(RecoveryFailed(330, "It died.")).end("gave-up")
    assert found(verdict)["recovery:gave-up@kill-engine"] == "error"


@pytest.mark.parametrize(
    ("kind", "at", "expected"),
    [
        ("cancelled_error", 150, {"cancelled_error:KeyError": "warning"}),
        ("exception", 150, {"exception:KeyError": "warning"}),
        ("cancel_scope", 150, {"cancel_scope:KeyError": "error"}),
        ("cancelled_error", 201, {}),
        ("exception", 201, {}),
        ("cancel_scope", 201, {"cancel_scope:KeyError": "error"}),
    ],
)
def test_logged_errors_outside_and_inside_a_kill(kind, at, expected):
    verdict = Story().kill(200, 260).tell(Logged(at, incident(kind, at), count=4)).end()
    assert found(verdict) == expected
    assert verdict.totals.cancelled_errors == (0 if kind == "exception" else 4)


@pytest.mark.parametrize(
    ("excuses", "expected"),
    [(["stall"], {"exception:KeyError": "warning"}), (["error", "stall"], {})],
)
def test_a_pause_excuses_no_logged_exception(excuses, expected):
    story = Story().fire(200, name="fault", lethal=False, excuses=excuses)
    story.tell(Logged(201, incident("exception", 201))).heal(210, name="fault")
    assert found(story.end()) == expected


def test_waiving_a_death_does_not_pass_a_server_that_stayed_down():
    story = Story(waivers=[Waiver("engine_death:*", "Known.")]).busy()
    verdict = story.sign(990, "exit").tell(Aftermath(995)).end()
    assert (verdict.verdict, verdict.reasons) == (
        "inconclusive",
        ["The server was down when the run ended."],
    )


def test_long_unplanned_downtime_spoils_a_pass_and_injected_downtime_does_not():
    waived = Story(waivers=[Waiver("engine_death:*", "Known.")]).busy().sign(200, "exit").back(800)
    assert waived.end().verdict == "inconclusive"
    assert Story().busy().kill(200, back_at=800).end().verdict == "pass"


def test_an_exception_is_excused_though_a_harmless_fault_came_since():
    story = Story().fire(200, name="cutter", lethal=False, excuses=["cut"]).heal(201, name="cutter")
    story.fire(201.1, number=2, name="nudge", lethal=False, excuses=[]).heal(201.2, 2, "nudge")
    assert found(story.tell(Logged(202, incident("exception", 202))).end()) == {}
