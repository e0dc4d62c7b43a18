import asyncio
import json
from random import Random

import anyio
import pytest

from chaos.protocol import Answer, Choice
from chaos.scenario import Timeouts
from chaos.target import media, survey
from chaos.target.api import Reply, ServerApi
from chaos.target.capabilities import Capabilities
from chaos.target.discovery import _has_logits, _probes_for, find_capabilities
from chaos.target.feature_probes import all_probes
from chaos.util.errors import UsageError
from chaos.wire import Endpoint, Profile
from chaos.workloads import WORKLOADS, Workload
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of

BY_NAME = all_probes()
OF_OTHER_MODELS = {"embeddings", "score", "rerank", "classify", "pooling", "images"}
USUAL_LACKS = OF_OTHER_MODELS | {"reasoning", "unparsed-reasoning", "guided-fields", "generate"}


def fit_with(*arguments, **settings):
    with in_thread(**settings) as mock:
        return fit_of(mock, *arguments)[1]


def test_every_feature_that_a_workload_names_has_a_trial_after_those_it_rests_on():
    for kind in WORKLOADS:
        named = {*kind.needs, *kind.needs_one_of, *kind.uses, *kind.adapts_to}
        assert named <= {*BY_NAME, *media.FEATURES, "logprobs", "rescoring", "rounding"}
        assert all(BY_NAME[feature].remedy for feature in {*kind.uses} - {*media.FEATURES})
    ordered = _probes_for(reversed(BY_NAME))
    for index, probe in enumerate(ordered):
        assert {*probe.needs, *probe.after} <= {earlier.feature for earlier in ordered[:index]}


def test_a_full_server_has_everything():
    fit = fit_with()
    assert set(fit.lacks) == USUAL_LACKS
    assert (fit.max_logprobs, fit.context_length, fit.raw_logits) == (20, 8192, False)


@pytest.mark.parametrize(("status", "present"), [(200, False), (400, True), (500, True)])
def test_a_route_that_takes_a_field_of_the_wrong_type_does_not_know_it(status, present):
    found = Capabilities()
    found.note(BY_NAME["completions-bad-words"], Reply(status, b"{}"), Answer())
    assert bool(found.features) == present


def test_a_long_answer_from_random_weights_is_not_taken_for_reasoning():
    with in_thread() as mock:
        _, fit = fit_of(mock, ["regex"], random_weights=True)
    assert "random weights" in fit.lacks["unparsed-reasoning"]
    assert "regex" in fit.features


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
    fit = Capabilities()
    fit.note(BY_NAME["regex"], Reply(200), Answer([Choice("", "Hm", finish_reason="length")]))
    assert "reasoned until" in fit.lacks["regex"]


def test_the_old_structured_fields_are_told_by_the_answer():
    features = fit_with(without=["structured-outputs"]).features
    assert {"guided-fields", "regex", "choice", "grammar", "json"} <= features
    assert "structured-fields" not in features


def test_a_defect_is_not_taken_for_a_lack():
    for defect in ("breaks-structure", "http-500"):
        assert {"json-schema", "regex", "required-tool"} <= fit_with(defect=[defect]).features


def refusal(message, status=400):
    return Reply(status, json.dumps({"error": {"message": message}}).encode())


@pytest.mark.parametrize(
    "message",
    [
        "'NoneType' object has no attribute 'get'",
        "unsupported operand type(s) for +: 'int' and 'str'",
        "'<' not supported between instances of 'str' and 'int'",
        "'tuple' object does not support item assignment",
        "render() missing 1 required positional argument: 'tools'",
        "list indices must be integers or slices, not str",
        "Invalid grammar specification: 'triggers'",
        "\"addmm_impl_cpu_\" not implemented for 'Half'",
        "CUDA error: operation not supported",
        "Bad Request",
        "",
    ],
)
def test_a_refusal_that_does_not_say_unsupported_is_left_for_the_load_to_show(message):
    fit = Capabilities()
    for name in ("chat", "required-tool", "json-schema"):
        fit.note(BY_NAME[name], refusal(message), Answer())
    assert fit.lacks == {}


@pytest.mark.parametrize(
    "reply",
    [
        refusal("The model `m` does not exist.", 404),
        refusal("Invalid credentials for this route", 403),
        refusal("The API key has expired", 403),
    ],
)
def test_a_path_that_has_lost_its_model_or_key_is_left_for_the_load_to_show(reply):
    fit = Capabilities()
    fit.note(BY_NAME["chat"], reply, Answer())
    assert fit.lacks == {}


@pytest.mark.parametrize(
    "reply",
    [
        refusal("Not Found", 404),
        refusal("This key is not allowed to access this route", 403),
        refusal("The model does not support Chat Completions API", 501),
        refusal("'input_text' is not a valid ChunkTypes"),
        refusal("Conversation roles must alternate user/assistant/user/assistant/..."),
        refusal("Only user and assistant roles are supported!"),
        refusal("Unexpected role 'system' after role 'tool'"),
        refusal("The min_p and logit_bias parameters are not yet supported with speculation."),
        refusal("The provided JSON schema contains features not supported by xgrammar."),
        refusal("[{'type': 'extra_forbidden', 'msg': 'Extra inputs are not permitted'}]"),
        refusal("Unrecognized request argument supplied: min_p"),
    ],
)
def test_a_refusal_that_says_unsupported_is_a_lack(reply):
    fit = Capabilities()
    fit.note(BY_NAME["chat"], reply, Answer())
    assert list(fit.lacks) == ["chat"]


@pytest.mark.parametrize(
    ("feature", "choice", "present"),
    [
        ("required-tool", Choice("It is noon.", "Hm", finish_reason="stop"), True),
        ("responses-named-tool", Choice("", '{"a": 1}', finish_reason="stop"), True),
        ("json-schema", Choice("", '{"a": "qx7vk"}', finish_reason="stop"), True),
        ("json-schema", Choice("Hello!", finish_reason="stop"), True),
        ("json-schema", Choice("{", finish_reason="length"), True),
        ("json-schema", Choice("", "Hm", finish_reason="length"), False),
        # Nothing has shown that the server knows the field.
        ("regex", Choice("Hello!", finish_reason="stop"), False),
    ],
)
def test_a_promise_that_the_server_breaks_is_no_lack(feature, choice, present):
    fit = Capabilities({"chat"})
    fit.note(BY_NAME[feature], Reply(200), Answer([choice]))
    assert (feature in fit.features) == present


class Scripted(ServerApi):
    """Refuses with what `refuse` says of a body, and keeps the bodies."""

    def __init__(self, refuse):
        super().__init__(Endpoint("http://127.0.0.1"), 1, {})
        self.refuse, self.bodies = refuse, []

    async def post(self, path, body, *_):
        self.bodies.append(body)
        return refusal(said) if (said := self.refuse(body)) else Reply(200, b"{}")

    def fit(self, wanted, no_consent=None):
        return anyio.run(find_capabilities, self, Timeouts(), 2048, wanted, no_consent)


def test_no_probe_reaches_a_restarted_server_before_its_first_token():
    class Restarting(Scripted):
        async def post(self, path, body, *_, **__):
            sent_while_recovering.append(self.is_recovering)
            if len(sent_while_recovering) > 1:
                return Reply(200, b"{}")
            self.is_recovering = True
            asyncio.get_running_loop().call_later(0.05, setattr, self, "is_recovering", False)
            return Reply(failure="cut")

    sent_while_recovering = []
    assert "chat" in Restarting(None).fit([]).features
    assert not any(sent_while_recovering)


def test_a_server_that_hangs_after_each_start_is_soon_given_up_on():
    class Hanging(Scripted):
        async def post(self, *_, **__):
            restarts.append(1)
            assert len(restarts) <= 4
            self.is_recovering = True
            asyncio.get_running_loop().call_later(0.05, setattr, self, "is_recovering", False)
            return Reply(failure="timeout")

    restarts = []
    assert Hanging(None).fit([]).gave_up


@pytest.mark.parametrize("field", ["prompt", "logit_bias", "allowed_token_ids", "stop_token_ids"])
def test_token_ids_keep_within_a_small_vocabulary(field):
    def refuse(body):
        ids = body.get(field, "")
        return not isinstance(ids, str) and max(map(int, ids)) >= 512 and "Id is out of vocabulary"

    wanted = {"token-ids", "logit_bias", "allowed_token_ids", "stop_token_ids"}
    fit = Scripted(refuse).fit(wanted)
    assert (fit.token_ids, wanted - fit.features) == (250, set())


@pytest.mark.parametrize(
    ("said", "size"),
    [("Vocabulary size: 777", 777), ("Id is out of vocabulary", 4321), ("No", 0), (None, 0)],
)
def test_the_vocabulary_is_read_from_a_refusal_or_bisected(said, size):
    def refuse(body):
        ids = body.get("logit_bias") or body["prompt"]
        return max(map(int, ids)) >= 4321 and said

    profile = Profile("m", features={"completions"})
    assert anyio.run(survey._vocabulary, Scripted(refuse), profile, 1) == size


def test_logprobs_that_crash_are_not_taken_for_a_low_limit():
    fit = Scripted(lambda body: body.get("logprobs") and "'int' object is not iterable").fit([])
    assert (fit.max_logprobs, fit.lacks.get("logprobs")) == (20, None)


@pytest.mark.parametrize(("no_consent", "count"), [(None, 2), ("It is shared.", 0)])
def test_a_shared_server_is_not_asked_to_score_a_prompt(no_consent, count):
    with in_thread() as mock:
        fit = fit_of(mock, no_consent=no_consent)[1]
    sampling = WORKLOADS["sampling"](fit.profile("m"), {})
    bodies = [next(sampling.session(Random(seed))).body for seed in range(300)]
    by_field = any("prompt_logprobs" in body for body in bodies)
    assert by_field + any("echo" in body and "logprobs" in body for body in bodies) == count
    api = Scripted(lambda _: None)
    api.fit(["prompt_logprobs"], no_consent)
    assert any("prompt_logprobs" in body for body in api.bodies) == (no_consent is None)


def test_a_trial_is_read_as_the_extra_body_made_it():
    with in_thread() as mock:
        assert set(fit_of(mock, extra_body={"stream": True})[1].lacks) == USUAL_LACKS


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
    fit = Capabilities()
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
