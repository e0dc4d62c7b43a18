"""A finding that had no chance to show is not fixed, and an earlier trial's is not this one's."""

from random import Random

import pytest

from chaos.repro.case import Case
from chaos.repro.likeness import leaks_within
from chaos.repro.obstacles import why_blind, why_in_vain, why_unknown
from chaos.state.history import History
from chaos.workloads.markers import new_marker
from tests.repro.made_up import bundle, flight

FAILED = {"symptom": "requests:http-400:chat:no-tools", "evidence": ["No tools."]}


@pytest.mark.parametrize(
    ("offender", "endings", "words"),
    [
        (0, [{}, FAILED, FAILED], None),
        (0, [FAILED, {}, {}], "http-400"),
        (0, [{"symptom": "shed"}, {}, {}], "shed"),
        (0, [{"symptom": "end-of-run"}, {}, {}], "did not end in time"),
        (0, [{"symptom": "invited"}, {}, {}], None),
        (None, [FAILED, {}, {}], None),
        (None, [FAILED, {}, FAILED], "http-400"),
    ],
)
def test_a_trial_is_in_vain_if_what_matters_was_not_served(offender, endings, words):
    case = Case([flight(n, {}, is_offender=n == offender) for n in range(3)], [])
    why = why_in_vain(case, [flight(n, {}, **end) for n, end in enumerate(endings)], History(), 0)
    assert words in why if words else why is None


@pytest.mark.parametrize(
    ("store", "symptoms", "is_in_vain"),
    [
        (True, ["ok"], False),
        (True, ["invited"], True),
        (True, [], True),
        (False, ["invited"], False),
    ],
)
def test_a_fetch_that_met_no_stored_response_shows_no_fix(store, symptoms, is_in_vain):
    first = flight(0, {"store": store})
    case = Case([first, flight(0, {}, turn=1, previous_id="resp_1", is_offender=True)], [])
    sent = [first, *(flight(0, {}, turn=1, symptom=symptom) for symptom in symptoms)]
    assert bool(why_in_vain(case, sent, History(), 0)) is is_in_vain


def test_a_failure_that_came_with_the_finding_does_not_hide_it():
    case = Case([flight(0, {}, is_offender=True, symptoms=["usage", "no-done"])], [])
    sent = flight(0, {}, symptom="no-done", symptoms=["no-done"], evidence=["No [DONE]."])
    assert why_in_vain(case, [sent], History(), 0) is None


@pytest.mark.parametrize(
    ("signature", "workload", "is_known"),
    [
        ("done-marker:missing:chat", "gone", True),
        ("stall:mid-stream:chat", "gone", True),
        ("its-own:wrong-word:chat", "chat", True),
        ("its-own:wrong-word:chat", "gone", False),
    ],
)
def test_a_check_of_a_missing_plugin_is_named(signature, workload, is_known):
    made = bundle(signature, flight(1, {}, workload=workload, is_offender=True))
    assert (why_unknown(made) is None) == is_known


@pytest.mark.parametrize(
    ("signature", "option"),
    [
        ("cancelled_error", "--server-log"),
        ("abort:kv-not-freed", "--direct-url"),
        ("aftermath:orphans@kill-api", "Launch it"),
    ],
)
def test_a_finding_that_could_not_be_seen_names_the_option(signature, option):
    assert option in why_blind(
        bundle(signature).finding.declared, History(), has_metrics=False, is_launched=False
    )


def test_a_leak_counts_only_if_its_source_is_in_the_trial():
    source, own = new_marker(Random(1)), new_marker(Random(2))
    victim = flight(2, {"prompt": own}, evidence=[f"The answer holds {source}, beside {own}."])
    assert leaks_within([flight(1, {"prompt": source}), victim])
    assert not leaks_within([flight(1, {"prompt": "Hi"}), victim])
    assert not leaks_within([victim, flight(3, {"prompt": source}, started=0)])
