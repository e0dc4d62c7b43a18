import json

import pytest

from chaos.errors import UsageError
from chaos.protocol import Answer, Choice
from chaos.target.api import Reply
from chaos.target.fit import Fit, _has_logits
from chaos.target.trials import TRIALS
from chaos.workloads import WORKLOADS, Workload
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of

BY_NAME = {trial.feature: trial for trial in TRIALS}
USUAL_LACKS = {"reasoning", "unparsed-reasoning", "guided-fields"}


def fit_with(*arguments, **settings):
    with in_thread(**settings) as mock:
        return fit_of(mock, *arguments)[1]


def test_every_feature_that_a_workload_names_has_a_trial_after_those_it_rests_on():
    for kind in WORKLOADS:
        assert {*kind.needs, *kind.uses, *kind.adapts_to} <= {*BY_NAME, "logprobs"}
        assert all(BY_NAME[feature].remedy for feature in kind.uses)
    for index, trial in enumerate(TRIALS):
        assert {*trial.needs, *trial.after} <= {earlier.feature for earlier in TRIALS[:index]}


def test_a_full_server_has_everything():
    fit = fit_with()
    assert set(fit.lacks) == USUAL_LACKS
    assert (fit.max_logprobs, fit.context_length, fit.raw_logits) == (20, 8192, False)


def test_only_what_is_wanted_is_tried():
    assert fit_with([]).features == {"chat", "completions", "logprobs"}
    assert fit_with(["strict"]).features == {"chat", "completions", "logprobs", "tools", "strict"}


@pytest.mark.parametrize(
    ("without", "feature", "flag"),
    [
        ("chat-template", "chat", "--chat-template"),
        ("chat-template", "named-tool", "--chat-template"),
        ("tools", "tools", "--enable-auto-tool-choice"),
        ("tools", "responses-tools", "--tool-call-parser"),
        ("responses", "responses", "/v1/responses"),
        ("system-role", "system-role", "--chat-template"),
        ("parallel-results", "parallel-results", "--chat-template"),
    ],
)
def test_a_lack_names_its_remedy(without, feature, flag):
    fit = fit_with(without=[without])
    assert feature not in fit.features
    assert flag in fit.lacks[feature]
    assert {"completions", "regex"} <= fit.features


def test_a_misspelt_feature_is_not_taken_for_a_lack():
    with pytest.raises(UsageError, match="Did you mean 'tools'"):
        fit_with(["tool"])
    with pytest.raises(UsageError, match=r"Mine.needs must be a tuple: \('chat',\)"):
        type("Mine", (Workload,), {"needs": "chat"})


def test_endless_reasoning_is_not_blamed_on_a_backend():
    fit = Fit()
    fit.note(BY_NAME["regex"], Reply(200), Answer([Choice("", "Hm", finish_reason="length")]))
    assert "reasoned until" in fit.lacks["regex"]


def test_the_old_structured_fields_are_told_by_the_answer():
    features = fit_with(without=["structured-outputs"]).features
    assert {"guided-fields", "regex", "choice", "grammar", "json"} <= features
    assert "structured-fields" not in features


def test_a_defect_is_not_taken_for_a_lack():
    for defect in ("breaks-structure", "http-500"):
        assert {"json-schema", "regex", "required-tool"} <= fit_with(defect=[defect]).features


@pytest.mark.parametrize("most", [0, 5])
def test_the_most_logprobs(most):
    assert fit_with([], max_logprobs=most).max_logprobs == most


def test_an_unlisted_context_length_is_read_from_a_refusal():
    assert fit_with([], False, max_model_len=777).context_length == 777


def test_tools_need_room_in_the_context():
    assert "--max-model-len" in fit_with(["tools"], max_model_len=64).lacks["tools"]


@pytest.mark.parametrize(
    ("choice", "features"),
    [
        (Choice(reasoning="Let me see"), {"reasoning"}),
        (Choice("<think>\nLet me"), {"unparsed-reasoning"}),
        (Choice("Okay, the user wants", finish_reason="length"), {"unparsed-reasoning"}),
        (Choice("Easy.</think>fig fig", finish_reason="stop"), {"unparsed-reasoning"}),
        (Choice("fig fig", finish_reason="stop"), set()),
    ],
)
def test_reasoning_is_told_by_the_answer(choice, features):
    fit = Fit()
    for name in ("reasoning", "unparsed-reasoning"):
        fit.note(BY_NAME[name], Reply(200), Answer([choice]))
    assert fit.features == features


@pytest.mark.parametrize(("values", "raw"), [([9, 7], True), ([0.1, -3], False), ([None], False)])
def test_logits_are_told_from_one_bad_logprob(values, raw):
    columns = {"top_logprobs": [dict(enumerate(values))]}
    tokens = {"content": [{"top_logprobs": [{"logprob": value} for value in values]}]}
    for logprobs in (columns, tokens):
        body = json.dumps({"choices": [{"logprobs": logprobs}]}).encode()
        assert _has_logits(Reply(200, body)) == raw
