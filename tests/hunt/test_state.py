from pathlib import Path

import pytest

from chaos.checks.base import Finding
from chaos.hunt.coverage import areas_of
from chaos.hunt.page import page_of
from chaos.hunt.setups import setup_of
from chaos.hunt.state import HuntState, Round, read_state
from chaos.report.answer_page import render_page
from chaos.state.request_kinds import ERROR_EVENT, HTTP_ERROR
from chaos.util.errors import UsageError


def finding(api="chat", **more):
    fields = {"kind": "usage", "detail": ("missing", api), "bundle": "bundles/1.json"} | more
    return Finding(f"usage:missing:{api}", "usage", "error", "No usage.", 1, 0, 0, **fields)


def hunted(*rounds):
    state = HuntState(seed=1, subject="vLLM")
    for number, (choices, findings) in enumerate(rounds, 1):
        state.rounds.append(Round(number, setup_of("emulator", **choices), 60, 5, 50))
        state.note(state.rounds[-1], findings)
    return state


def test_one_defect_on_two_apis_and_in_two_rounds_is_one_cause():
    ngram = {"speculation": "ngram"}
    state = hunted(
        (ngram | {"policy": "priority"}, [finding(), finding("completions")]),
        ({}, []),
        (ngram, [finding()]),
    )
    (candidate,) = state.candidates
    assert (candidate.status, candidate.bundle) == ("untried", "rounds/001/bundles/1.json")
    page = render_page(page_of(state, set(), Path("h"), None))
    assert "Rounds: 2 of 3, always with speculation=ngram" in page


def test_one_message_as_a_status_and_as_an_event_is_one_cause():
    status = finding(kind=HTTP_ERROR.name, detail=("500", "chat", "no-grammar"))
    event = finding(kind=ERROR_EVENT.name, detail=("messages", "no-grammar"))
    other = finding(kind=ERROR_EVENT.name, detail=("messages", "no-room"))
    assert len(hunted(({}, [status, event, other])).candidates) == 2


def test_a_cause_that_did_not_come_back_gets_a_few_more_tries():
    state, tries = hunted(({}, [finding()])), 0
    (candidate,) = state.candidates
    for number in range(2, 12):
        if candidate.status == "untried":
            candidate.status, candidate.attempts = "unconfirmed", candidate.attempts + 1
            tries += 1
        state.note(Round(number), [finding()])
    assert tries == 3


@pytest.mark.parametrize(
    ("more", "status", "why_stopped", "result"),
    [
        ({"known": "huge-integer"}, None, None, "pass"),
        ({"waived": True}, None, None, "pass"),
        ({"kind": "exception", "detail": ("KeyError", "step")}, None, None, "pass"),
        ({"waived": True}, None, "It was stopped.", "inconclusive"),
        ({}, "untried", None, "inconclusive"),
        ({}, "unconfirmed", None, "inconclusive"),
        ({"bundle": None}, None, None, "inconclusive"),
        ({}, "confirmed", "It was stopped.", "fail"),
    ],
)
def test_the_answer(more, status, why_stopped, result):
    state = hunted(({}, [finding(**more)]))
    state.candidates[0].status = status or state.candidates[0].status
    assert page_of(state, set(), Path("h"), why_stopped).result == result


def test_a_hunt_that_sent_nothing_is_undecided():
    assert page_of(hunted(), set(), Path("h"), None).result == "inconclusive"


def test_coverage_is_summed_by_area():
    lines = {"module vllm.v1.core.a 4", "module vllm.v1.core 2", "module vllm.lorax 9", "cut"}
    lines |= {"branch vllm.v1.core.a 7", "branch vllm.v1.core.a -7"}
    assert areas_of(lines) == [("Scheduler and KV cache", 2, 6)]


@pytest.mark.parametrize(
    ("text", "said"), [("{", "damaged"), ('{"format": 2, "seed": 1, "subject": ""}', "Upgrade")]
)
def test_a_state_that_cannot_be_read(tmp_path, text, said):
    (tmp_path / "hunt.json").write_text(text)
    with pytest.raises(UsageError, match=said):
        read_state(tmp_path / "hunt.json")
