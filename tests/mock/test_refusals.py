import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.mock.bodies import ChatBody, CompletionBody, ResponsesBody, StructuredOutputs
from chaos.mock.defects import Planted
from chaos.mock.options import MockOptions
from chaos.util.errors import UsageError
from tests.mock.harness import CHAT, COMPLETIONS, RESPONSES, STREAM, TOOLS, chat, in_thread


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        (chat(model="other"), 404, "model"),
        (chat(temperature=-1), 400, "temperature"),
        (chat(top_k=2**70), 400, "top_k"),
        (chat(max_tokens=0), 400, "max_tokens"),
        (chat(max_tokens=9000), 400, "max_tokens"),
        (chat(n=2, temperature=0), 400, "n"),
        (chat(logprobs=True, top_logprobs=21), 400, "logprobs"),
        (chat(logprobs=True, top_logprobs=20, n=128, ignore_eos=True), 400, "logprobs"),
        (chat("word " * 9000), 400, "input_tokens"),
        (chat(tool_choice="required"), 400, "tool_choice"),
        (chat(stop=["\ud800"]), 400, None),
        (b"\xff{", 400, None),
        (b'{"tools":[{"function":{"parameters":{"a":' + b"[" * 10**5, 400, None),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_have_vllms_shape(mock, body, status, param):
    got, data = mock.send(CHAT, body)
    error = json.loads(data)["error"]
    assert (got, error["code"], error["param"]) == (status, status, param)


def test_too_many_logprobs_in_a_stream_is_an_error_event(mock):
    assert mock.read(CHAT, chat(logprobs=True, top_logprobs=21, **STREAM)).error.code == 400


def test_missing_features():
    with in_thread(without=["tools", "responses", "metrics"]) as mock:
        assert b"--enable-auto-tool-choice" in mock.send(CHAT, chat(**TOOLS))[1]
        assert mock.send(CHAT, chat(tool_choice="none", **TOOLS))[0] == 200
        assert mock.send(RESPONSES, {"input": "Hi"})[0] == mock.send("/metrics")[0] == 404
    with in_thread(without=["chat-template"]) as mock:
        assert b"chat template" in mock.send(CHAT, chat())[1]
        assert mock.send(COMPLETIONS, {"prompt": "Hi"})[0] == 200


def test_key_and_base_path():
    with in_thread(api_key="sesame", root_path="/llm/") as mock:
        assert mock.send("/llm/v1/models") == (401, b'{"error":"Unauthorized"}')
        _, models = mock.send("/llm/v1/models", headers={"Authorization": "Bearer sesame"})
        assert json.loads(models)["data"][0]["max_model_len"] == 8192
        assert (mock.send("/llm/health")[0], mock.send("/health")[0]) == (200, 404)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Planted(["no-dnoe"]), "Did you mean 'no-done'"),
        (lambda: Planted(["stall:0"]), "at least 1"),
        (lambda: Planted(["exit-zero:2"]), "takes no number"),
        (lambda: MockOptions(quirk=["crlff"]), "Did you mean 'crlf'"),
        (lambda: MockOptions(token_interval="20"), "--token-interval.*Add a unit"),
        (lambda: MockOptions(port=70000), "--port must be"),
    ],
)
def test_bad_options_name_the_cause(build, message):
    with pytest.raises(UsageError, match=message):
        build()


KEYS = [
    *StructuredOutputs.__struct_fields__,
    *("type", "properties", "items", "enum", "$ref", "anyOf", "minimum", "pattern", "required"),
    *("name", "function", "parameters", "schema", "json_schema", "role", "content", "format"),
]
LEAVES = st.sampled_from(
    [None, True, -1, 0, 1, 2, 2**70, 1e308, "", "#", "(", "é", "object", "array", "json_schema"]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)
APIS = [
    (CHAT, ChatBody, chat()),
    (COMPLETIONS, CompletionBody, {"prompt": "Hi"}),
    (RESPONSES, ResponsesBody, {"input": "Hi"}),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.data())
def test_garbage_gets_an_answer_or_a_client_error(mock, data):
    path, kind, body = data.draw(st.sampled_from(APIS))
    fields = data.draw(st.dictionaries(st.sampled_from(kind.__struct_fields__), VALUES, max_size=2))
    assert mock.send(path, body | fields)[0] in (200, 400, 404)
