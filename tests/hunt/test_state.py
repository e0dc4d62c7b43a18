from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from chaos import events
from chaos.checks.aftermath import HEALTH_LIES, ORPHANS
from chaos.checks.answers import WORSE_ANSWERS
from chaos.checks.base import Finding
from chaos.checks.deaths import DEATH, SLOW_START
from chaos.checks.recovery import GAVE_UP
from chaos.evaluate.verdict import Skip
from chaos.hunt.confirming import is_from_the_table
from chaos.hunt.coverage import areas_of
from chaos.hunt.page import page_of
from chaos.hunt.rounds import explained_doubts
from chaos.hunt.setups import next_setup, setup_of
from chaos.hunt.state import HuntState, Round, read_state, write_state
from chaos.report.answer_page import render_page
from chaos.scenario import Waiver
from chaos.state.request_kinds import ERROR_EVENT, HTTP_ERROR, STALL_OVERLOAD
from chaos.store.bundle import write_bundle
from chaos.util.errors import UsageError
from chaos.util.text import Redactor
from tests.checks.story import Story
from tests.repro.made_up import bundle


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


def test_a_cause_that_did_not_come_back_gets_a_few_more_tries(tmp_path):
    state, tries = hunted(({}, [finding()])), 0
    (candidate,) = state.candidates
    for number in range(2, 12):
        if candidate.status == "untried":
            candidate.note_not_reproduced(tmp_path)
            tries += 1
        state.note(Round(number), [finding()])
    assert tries == 3


def test_the_other_bundles_of_its_round_are_tried_next(tmp_path):
    (candidate,) = hunted(({}, [finding(bundle="bundles/001-usage.json")])).candidates
    (bundles := tmp_path / "rounds/001/bundles").mkdir(parents=True)
    # Two long signatures can give one name.
    for number, end in enumerate(("missing", "waived", "missing", "missing", "missing"), 1):
        write_bundle(bundles / f"{number:03}-usage.json", bundle(f"usage:{end}"), Redactor())
    tried = []
    while candidate.status == "untried":
        tried.append(Path(candidate.bundle).stem)
        candidate.note_not_reproduced(tmp_path)
    assert tried == ["001-usage", "003-usage", "004-usage"]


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


def result_of(state):
    return page_of(state, set(), Path("h"), None).result


def of_kind(kind, **more):
    fields = {"kind": kind.name, "check": kind.check or kind.name, "severity": kind.severity}
    return replace(finding(bundle=None), **fields | more)


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        (WORSE_ANSWERS, "inconclusive"),
        (GAVE_UP, "inconclusive"),
        (HEALTH_LIES, "inconclusive"),
        (ORPHANS, "pass"),
        (SLOW_START, "pass"),
    ],
)
def test_an_error_beside_a_known_death_counts_even_without_a_replay(kind, result):
    state = hunted(({}, [of_kind(DEATH, known="huge-integer"), of_kind(kind)]))
    assert result_of(state) == result


def test_what_follows_a_new_death_is_no_other_cause():
    state = hunted(({}, [of_kind(DEATH), of_kind(HEALTH_LIES), of_kind(GAVE_UP)]))
    assert len(state.candidates) == 1


@pytest.mark.parametrize("before", [{"waived": True}, {"severity": "warning"}])
def test_a_cause_that_was_set_aside_comes_back_as_an_error(before):
    state = hunted(({}, [replace(finding(), **before)]), ({}, [finding("completions")]))
    (candidate,) = state.candidates
    assert (candidate.status, candidate.severity, candidate.bundle_round) == ("untried", "error", 2)


def test_a_waived_finding_does_not_use_up_the_tries_of_its_twin():
    state = hunted(({}, [finding(bundle=None)]), ({}, [finding("completions", waived=True)]))
    assert state.candidates[0].status == "unconfirmed"


@pytest.mark.parametrize(("attempts", "result"), [(0, "inconclusive"), (1, "pass")])
def test_a_warning_is_cleared_only_by_a_try(attempts, result):
    state = hunted(({}, [replace(finding(), severity="warning")]))
    state.candidates[0].status, state.candidates[0].attempts = "unconfirmed", attempts
    assert result_of(state) == result


def test_a_later_waiver_covers_what_is_open():
    state = hunted(({}, [finding()]))
    state.waive([Waiver("usage:other:*", "No.")])
    assert result_of(state) == "inconclusive"
    state.waive([Waiver("usage:missing:*", "Filed.")])
    assert result_of(state) == "pass"


@pytest.mark.parametrize(
    ("check", "rounds", "result"),
    [
        ("answers", 30, "inconclusive"),
        ("a-check-that-crashed", 30, "inconclusive"),
        ("tester", 30, "inconclusive"),
        ("coverage", 3, "inconclusive"),
        ("overload", 3, "inconclusive"),
        ("coverage", 30, "pass"),
        ("slowdown", 1, "pass"),
    ],
)
def test_the_doubts_of_one_round(check, rounds, result):
    state = hunted(*[({}, [])] * rounds)
    verdict = replace(Story().busy().end(), load_seconds=60, doubts={check: ["Odd."]})
    state.rounds[0].record(verdict, ())
    assert result_of(state) == result


def test_a_waiver_of_a_resumed_hunt_covers_only_the_apis_that_it_names():
    state = hunted(({}, [finding("completions"), finding("chat")]))
    state.waive([Waiver("usage:missing:completions", "Filed.")])
    assert result_of(state) == "inconclusive"
    assert "usage:missing:chat" in render_page(page_of(state, set(), Path("h"), None))


def test_a_fault_that_never_fired_counts_as_skipped():
    one = Round(1)
    one.record(replace(Story().busy().end(), faults={"sleep": 0, "pause-keep": 1}), ())
    assert [skip.name for skip in one.skipped if skip.kind == "fault"] == ["sleep"]


def test_the_page_says_what_no_round_could_try():
    state, skips = hunted(({}, []), ({}, [])), [Skip("fault", name, "No route.") for name in "ab"]
    state.rounds[0].skipped, state.rounds[1].skipped = skips[:1], skips
    assert "Skipped the fault a. No route." in render_page(page_of(state, set(), Path("h"), None))


def test_a_request_that_waited_too_long_in_a_queue_is_no_cause():
    assert not hunted(({}, [of_kind(STALL_OVERLOAD)])).candidates


def doubts_kept(story, was_stopped=False):
    one = Round(1)
    one.record(story.end(), explained_doubts(story.evaluator, was_stopped))
    return [doubt for own in one.doubts.values() for doubt in own]


@pytest.mark.parametrize("how", ["a signal", "a death"])
def test_lost_time_explains_only_what_lacked_the_time(how):
    story = Story(named=["workload tools", "workload twins"]).busy()
    story.tell(events.Skipped(100, "workload", "tools", "No parser.", is_unsupported=True))
    if how == "a death":
        story.sign(300, "exit").tell(events.ServerUp(310))
    assert doubts_kept(story, how == "a signal") == [
        "The workload tools never did its job. No parser."
    ]


def test_neither_a_death_nor_a_signal_makes_up_for_a_crash_of_ours():
    story = Story().busy().tell(events.TesterError(200, "fault sleep", "KeyError"))
    story.sign(300, "exit").tell(events.ServerUp(310))
    assert doubts_kept(story, was_stopped=True) == ["The fault sleep crashed: KeyError"]


def test_a_round_that_the_tester_ends_keeps_an_earlier_crash():
    crashes = (events.TesterError(200, part, "KeyError") for part in ("fault a", "controller"))
    assert doubts_kept(Story().busy().tell(*crashes)) == ["The fault a crashed: KeyError"]


@pytest.mark.parametrize(
    "edit",
    [
        {"bundle": "/etc/x.json"},
        {"bundle": "rounds/001/bundles/../../../../x.json"},
        {"bundle": ""},
        {"bundle_round": 7},
        {"rounds": [7]},
        {"rounds": []},
    ],
)
def test_a_state_that_was_edited(tmp_path, edit):
    state = hunted(({}, [finding()]))
    state.candidates[0] = replace(state.candidates[0], **edit)
    write_state(tmp_path / "hunt.json", state, Redactor())
    with pytest.raises(UsageError, match="damaged"):
        read_state(tmp_path / "hunt.json")


@pytest.mark.parametrize("key", ["1234", "rounds-key", "subject", "untried"])
def test_no_key_spoils_the_state(tmp_path, key):
    state = hunted(({}, [finding()]))
    state.seed, state.candidates[0].summary = 1234, f"It said {key} again."
    write_state(tmp_path / "hunt.json", state, Redactor([key]))
    read = read_state(tmp_path / "hunt.json")
    assert (read.seed, read.candidates[0].summary) == (1234, "It said [redacted] again.")


@pytest.mark.parametrize("simulator", ["emulator", "standin"])
def test_only_a_set_up_of_ours_is_launched_again(simulator):
    setup = next_setup(Random(1), simulator, [], [])
    assert is_from_the_table(setup)
    assert not is_from_the_table(replace(setup, arguments=[*setup.arguments, "--config", "x"]))
