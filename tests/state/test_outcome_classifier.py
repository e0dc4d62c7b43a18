from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.events import OUTCOMES, Aftermath, ServerUp
from chaos.protocol import ServerError, Violation
from chaos.wire import End
from tests.checks.story import CORRUPT, DEAD, Story, attempt, found, refusal

CUT = "requests:connection-cut:chat"
HANGING = "aftermath:clients-left-hanging"


@pytest.mark.parametrize(
    ("sent", "outcome", "symptom"),
    [
        (attempt(200), "ok", "ok"),
        (attempt(200, "dropped", socket_fault="disconnect-rst"), "abandoned", "disconnect-rst"),
        (attempt(200, "interrupted"), "abandoned", "end-of-run"),
        (refusal(200, 429), "rejected", "shed"),
        (refusal(200, 503, "The server is currently busy.", "Unavailable"), "rejected", "shed"),
        (refusal(200, 400, invites_refusal=True), "rejected", "invited"),
        (refusal(200, 401), "failed", "requests:denied-401"),
        (refusal(200, 502, "Bad Gateway", ""), "failed", "requests:gateway-502"),
        (attempt(200, "unreachable", status=None), "failed", "requests:no-connection"),
        (refusal(200, 400), "failed", "requests:http-400:chat:no"),
        (refusal(200, 500, invites_refusal=True), "failed", "requests:http-500:chat:no"),
        (refusal(200, 500, is_invalid=True), "failed", "invalid-input:http-500:chat:no"),
        (attempt(200, error=ServerError(500, "", "No")), "failed", "requests:error-event:chat:no"),
        (attempt(200, "cut"), "failed", CUT),
        (attempt(200, "refused", status=None), "failed", "requests:connection-refused"),
        (attempt(200, "dropped", violations=[CORRUPT]), "failed", "logprobs:not-finite:chat"),
    ],
)
def test_outcome_on_a_healthy_server(sent, outcome, symptom):
    assert Story().requests(sent).settle(210) == {(outcome, symptom): 1}


_STEPS = st.one_of(
    st.sampled_from(["settle", "silence", "kill", "death", "gateway", "back"]),
    st.fixed_dictionaries(
        {
            "end": st.sampled_from(get_args(End)),
            "status": st.sampled_from([None, 200, 400, 401, 429, 500, 502, 503]),
            "error": st.sampled_from([None, DEAD]),
            "violations": st.sampled_from([[], [], [CORRUPT]]),
            "invites_refusal": st.booleans(),
        }
    ),
)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0.1, 1, 5, 60]), _STEPS), max_size=30))
def test_every_request_gets_exactly_one_outcome(steps):
    story, now, sent = Story(), 100, []
    for number, (gap, step) in enumerate(steps):
        now += gap
        if isinstance(step, dict):
            sent.append(attempt(now, **step))
            story.requests(sent[-1])
        elif step in ("settle", "silence"):
            story.settle(now, alive_at=now if step == "settle" else 0)
        elif step == "kill":
            story.kill(now, now + 2, number)
            now += 2
        elif step == "back":
            story.back(now)
        else:
            story.sign(now, "exit" if step == "death" else "gateway")
    verdict = story.end(at=now + 1)
    totals = verdict.totals
    assert sum(getattr(totals, outcome) for outcome in OUTCOMES) == totals.requests == len(sent)
    assert totals.failed >= sum(bool(one.violations) for one in sent)
    assert verdict.findings or not totals.failed


def test_a_cut_waits_until_the_server_is_seen_alive():
    story = Story().requests(attempt(200, "cut"))
    assert story.settle(260, alive_at=200) == {}
    assert story.settle(262, alive_at=261) == {("failed", CUT): 1}


def test_a_cut_that_arrives_before_its_death_is_one_finding():
    story = Story().requests(attempt(200, "cut"))
    assert story.settle(200.5, alive_at=200) == {}
    story.sign(201, "exit").tell(Aftermath(202))
    assert story.settle(203, alive_at=200) == {("failed", "outage"): 1}
    assert found(story.end()) == {"engine_death:unknown-cause": "error"}


@pytest.mark.parametrize(
    ("sent", "outcome"),
    [
        (attempt(199, "cut"), "failed"),
        (attempt(200.5, "cut"), "excused"),
        (attempt(200.5, error=DEAD), "excused"),
        (attempt(230, "refused", status=None), "excused"),
        (attempt(201, violations=[Violation("done-marker", "truncated", "Short.")]), "excused"),
        (attempt(201, "cut", violations=[CORRUPT]), "failed"),
        (attempt(261, "cut", started=259), "excused"),
        (attempt(261, "cut", started=260.5), "failed"),
        (attempt(270, "cut", started=259), "failed"),
    ],
)
def test_a_kill_excuses_only_its_own_window_and_harms(sent, outcome):
    ((given_outcome, _),) = Story().kill(200, 260).requests(sent).settle(280)
    assert given_outcome == outcome


def test_a_fault_without_excuses_is_named_in_the_signature():
    story = Story().fire(200, name="nudge", lethal=False, excuses=[])
    assert story.requests(attempt(201, "cut")).settle(210) == {("failed", f"{CUT}@nudge"): 1}


def test_a_disconnect_excuses_no_other_request():
    dropped = attempt(200, "dropped", socket_fault="disconnect-fin")
    assert ("failed", CUT) in Story().requests(dropped, attempt(200, "cut")).settle(210)


def test_a_hanging_client_is_not_excused_and_counts_once():
    story = Story().kill(200, 260, clients_waiting=1)
    (finding,) = story.requests(attempt(230, "stalled", last_progress=200)).end().findings
    assert (finding.signature, finding.count) == (f"{HANGING}@kill-engine", 1)


def test_clients_that_hang_after_an_unplanned_death_are_a_finding():
    story = Story().sign(200, "exit").back(260)
    assert HANGING in found(story.requests(attempt(230, "stalled", last_progress=200)).end())


@pytest.mark.parametrize("ended", [199, 200.2])
def test_a_deadline_that_ran_out_as_the_kill_came_is_not_a_hanging_client(ended):
    story = Story().kill(200, 260).requests(attempt(ended, "no-first-token", last_progress=80))
    assert story.settle(270) == {("excused", "stall:overload"): 1}


def test_requests_lost_on_a_broken_path_are_excused_once_that_is_known():
    story = Story(sees=()).requests(attempt(200, "cut")).sign(201, "refused").tell(Aftermath(202))
    assert story.settle(210, alive_at=200) == {}
    story.tell(ServerUp(211, same_process=True))
    assert story.settle(212) == {("excused", "network"): 1}


def test_a_broken_path_does_not_excuse_an_error_from_vllm():
    story = Story().requests(refusal(200, 500)).sign(201, "gateway").back(210, same_process=True)
    assert story.settle(212) == {("failed", "requests:http-500:chat:no"): 1}


def test_a_pause_of_ours_excuses_only_stalls_that_overlap_it():
    story = Story()
    story.classifier.note_pause(200, 240)
    stalls = [attempt(at + 30, "stalled", last_progress=at) for at in (205, 300)]
    outcomes = story.requests(*stalls, attempt(220, "cut"), attempt(310)).settle(400)
    assert outcomes[("excused", "tester-paused")] == 1
    assert outcomes[("failed", "stall:mid-stream:chat")] == outcomes[("failed", CUT)] == 1


def test_a_500_for_invalid_input_is_not_put_down_to_a_fault():
    story = Story().fire(200, name="slow-step", lethal=False, excuses=["stall"])
    story.requests(refusal(201, 500, "Oops.", invites_refusal=True, is_invalid=True))
    assert story.settle(210) == {("failed", "invalid-input:http-500:chat:oops"): 1}


def test_a_client_left_hanging_is_harmed_once():
    story = Story().busy().fire(200).sign(200.1, "exit")
    story.requests(
        attempt(231, "stalled", last_progress=200), attempt(231, "stalled", last_progress=200)
    )
    verdict = story.back(240, clients_waiting=3).heal(240).end()
    assert [row.harmed for row in verdict.recovery] == [3]


def test_requests_lost_in_a_death_during_a_harmless_fault_were_harmed():
    story = Story().busy().fire(200, name="drop-all", lethal=False, excuses=[]).sign(200.1, "exit")
    verdict = story.requests(attempt(200.2, "cut")).back(210).heal(211, name="drop-all").end()
    assert [row.harmed for row in verdict.recovery] == [1]
