import gzip
import io
import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.config.scenario_file import load_scenario
from chaos.config.settings import settings_from
from chaos.core.media import Media
from chaos.core.options import Options
from chaos.util.errors import UsageError
from chaos.wire import Profile
from chaos.workloads import own_file, own_store
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES
from chaos.workloads.markers import markers_in
from chaos.workloads.own import Own
from chaos.workloads.own_file import BadLineError, read_records
from chaos.workloads.own_records import Record, understand
from chaos.workloads.own_store import records_of
from tests.mock.harness import in_thread
from tests.workloads.driver import fit_of, profile_of, tour

seeded = settings(derandomize=True, database=None, max_examples=80, deadline=None)
HI = [{"role": "user", "content": "Hi"}]
TEXTS = ["naïve 你好 🙂", "a\u2028b\x85c"]
SHAREGPT = {
    "id": "a",
    "conversations": [
        {"from": "system", "value": "Be brief."},
        {"from": "gpt", "value": "Welcome."},
        {"from": "human", "value": "One?"},
        {"from": "gpt", "value": "An answer from the file."},
        {"from": "human", "value": "Two?"},
    ],
}
MESSAGES, EMBEDDINGS = "/v1/messages", "/v1/embeddings"


def whole(body, *paths):
    return body, Record(paths=paths, body=body)


FORMS = [
    ("Hi", Record(["Hi"])),
    ({"prompt": "Hi", "id": 7}, Record(["Hi"])),
    ({"text": "Hi", "model": "other"}, Record(["Hi"])),
    ({"instruction": "Add.", "input": "1 2", "output": "3"}, Record(["Add.\n\n1 2"])),
    whole({"prompt": "Hi", "n": 1}, COMPLETIONS),
    whole({"prompt": [1, 2]}, COMPLETIONS),
    whole({"messages": HI}, CHAT),
    whole({"messages": HI, "system": "Be kind."}, CHAT),
    whole({"messages": HI, "system": "Be kind.", "max_tokens": 9}, MESSAGES),
    whole({"input": "Hi"}, RESPONSES, EMBEDDINGS, "/classify"),
    whole({"input": HI}, RESPONSES),
    whole({"prompt": "Hi", "prompt_id": "a", "messages": HI}, CHAT),
    (
        {"instruction": "Who?", "context": "Ann ran.", "response": "Ann"},
        Record(["Who?\n\nAnn ran."]),
    ),
    ({"instruction": "Hi", "context": "", "category": "open_qa"}, Record(["Hi"])),
    ({"url": CHAT, "body": {"messages": HI}}, Record(paths=(CHAT,), body={"messages": HI})),
    (SHAREGPT, Record(["One?", "Two?"], "Be brief.")),
    ({"conversations": []}, None),
    ({"instruction": "Add.", "input": "1 2", "model": "other"}, Record(["Add.\n\n1 2"])),
    ({"question": "Hi", "system": "Be kind."}, Record(["Hi"], "Be kind.")),
    ({"conversation": HI, "system": "Be kind."}, Record(["Hi"], "Be kind.")),
    ({"prompt": HI, "answer": "3"}, Record(["Hi"])),
    whole({"input": "Hi", "text": {}}, RESPONSES),
]
POOLING_FORMS = [
    whole({"input": ["Hi", "Ho"]}, EMBEDDINGS, "/classify"),
    whole({"input": "Hi", "encoding_format": "float"}, EMBEDDINGS),
    whole({"text_1": "Hi", "text_2": ["Ho"]}, "/score"),
    whole({"query": "Hi", "documents": ["Ho"], "instruction": "Rank."}, "/rerank"),
    (
        {"url": "/classify", "body": {"input": "a"}},
        Record(paths=("/classify",), body={"input": "a"}),
    ),
]


def saved(tmp_path, data, name="traffic.jsonl"):
    path = tmp_path / name
    path.write_bytes(data if isinstance(data, bytes) else "\n".join(map(json.dumps, data)).encode())
    return str(path)


def first_request(file, context=8192, **options):
    profile = Profile("m", context, features=frozenset({"chat"}))
    return next(Own(profile, {"file": file, **options}).session(Random(0)))


@pytest.mark.parametrize(("value", "record"), FORMS + POOLING_FORMS)
def test_each_form_of_record_is_understood(value, record):
    assert understand(value) == record


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_blank_lines_change_nothing(encoding, newline):
    one, two = (json.dumps({"prompt": text}, ensure_ascii=False) for text in TEXTS)
    for layout in (f"\n{one}\n \n{two}", f"[\n{one},\n\n{two}\n]\n"):
        data = layout.replace("\n", newline).encode(encoding)
        found = [(line, value["prompt"]) for line, value in read_records(io.BytesIO(data))]
        assert found == [(2, TEXTS[0]), (4, TEXTS[1])]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'"a"\n\n{"prompt": }\n', r"line 3: It is not JSON \(Expecting value, column 12\)"),
        (b'"a"\n"caf\xe9"\n', "line 2: It is not UTF-8"),
        (b'"a"\n"\\ud800"\n', "line 2: An escape spells half"),
        (b'"a"\n7\n', "line 2: A record must be"),
        (b'{"promt": "a"}', "line 1: The record has none of the keys prompt"),
        (b'{"prompt": " "}', 'line 1: "prompt" must be text'),
        (b'{"messages": "a"}', 'line 1: "messages" must be a list'),
        (b'{"messages": ["a"]}', 'line 1: Each of "messages" must be an object'),
        (b'{"url": "/shutdown", "body": {}}', 'line 1: "url" must be one of'),
        (b'[\n"a",\n{"conversations":\n[{"from": "human"}]}]', "line 3: Each message"),
        (b'[\n"a",\n"b" "c"]', "line 3: It is not JSON"),
        (b'[\n"a",\n"b"', "line 3: It is not JSON"),
        (b'"a"\n' + b"[" * 99 + b"]" * 99, "line 2: .* limit of 64 levels"),
        (b'"a"\n' + b"[" * 99_999, "line 2: .* limit of 64 levels"),
        (b"[" * 99_999, "line 1: .* limit of 64 levels"),
        (b'{"conversations": [{"from": "humn", "value": "a"}]}', "line 1: .* mean 'human'"),
        (b'{"prompt": "a", "temperature": NaN}', "line 1: Out of range float"),
        (b"\n \n", "holds no prompt"),
        (b'{"messages": [{"role": "user"}], "tools": [{"input_schema": {}}]}', '"max_tokens"'),
        (b'{"url": "/sleep?/v1/messages", "body": {}}', 'line 1: "url" must be one of'),
        (b'{"url": "/v1/responses/a/cancel", "body": {}}', 'line 1: "url" must be one of'),
        (gzip.compress(b'"a"\n' * 99, mtime=0)[:-9], "damaged gzip file"),
    ],
    ids=range(22),
)
def test_a_bad_line_is_named(tmp_path, data, message):
    with pytest.raises(UsageError, match=message):
        records_of(saved(tmp_path, data))


@pytest.mark.parametrize("start", [b'"a"\n"', b'["a",\n"'])
def test_an_endless_record_is_refused_unread(start):
    class Endless(io.RawIOBase):
        served = 0

        def readable(self):
            return True

        seekable = readable

        def seek(self, offset, whence=0):
            self.served = offset if whence == 0 else self.served
            return self.served

        def readinto(self, buffer):
            assert self.served < 2 * own_file.LONGEST_RECORD
            buffer[:] = (start[self.served :] + b"x" * len(buffer))[: len(buffer)]
            self.served += len(buffer)
            return len(buffer)

    with pytest.raises(BadLineError, match=r"line 2: .* limit of 8,388,608"):
        list(read_records(io.BufferedReader(Endless())))


@pytest.mark.parametrize("limit", ["MAX_RECORDS", "LARGEST_FILE"])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(own_store if limit == "MAX_RECORDS" else own_file, limit, 2)
    with pytest.raises(UsageError, match=r"more than 2 records|larger than the limit"):
        records_of(saved(tmp_path, ["a", "b", "c"]))


@seeded
@given(st.lists(st.dictionaries(st.text(), st.lists(st.text(), max_size=2))), st.integers(1, 9))
def test_any_split_gives_the_same_records(values, size):
    lines = "\n".join(json.dumps(value, ensure_ascii=False) for value in values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_file, "_PIECE", size)
        for text in (lines, json.dumps(values)):
            assert [value for _, value in read_records(io.BytesIO(text.encode()))] == values


@seeded
@given(st.sampled_from([b"", b"[", b'["', b"\xff\xfe", b'{"a":']), st.binary(max_size=30))
def test_garbage_is_a_bad_line_or_a_record(start, rest):
    try:
        lines = [line for line, _ in read_records(io.BytesIO(start + rest))]
    except BadLineError as error:
        lines = [int(str(error).split()[1].rstrip(":"))]
    assert all(1 <= line <= 31 for line in lines)


def test_the_scenario_is_refused_for_a_bad_file(tmp_path):
    scenario = tmp_path / "own.toml"
    scenario.write_text('[workloads.own]\nfile = "traffic.jsonl"\n')
    with pytest.raises(UsageError, match=r"traffic\.jsonl: No such file"):
        load_scenario(str(scenario))
    saved(tmp_path, b'"a"\nb\n')
    with pytest.raises(UsageError, match=r"traffic\.jsonl, line 2"):
        load_scenario(str(scenario))


def test_a_body_is_sent_as_it_is_to_the_served_model(tmp_path):
    file = saved(tmp_path, [{"messages": HI, "model": "lora"}])
    assert first_request(file).body == {"messages": HI}
    assert first_request(file, keep_model=True).body["model"] == "lora"


def test_a_request_for_an_api_that_the_server_lacks_is_the_files_mistake(tmp_path):
    file = saved(tmp_path, ["Hi", {"input": "Hi"}, {"input": "Ho"}])
    with pytest.raises(UsageError, match="line 2: It is a request for /v1/responses"):
        first_request(file)
    assert first_request(file, allow_refusals=True).invites_refusal


def test_what_the_probes_did_not_try_is_not_refused(tmp_path):
    file = saved(tmp_path, [{"url": "/v1/rerank", "body": {"query": "a", "documents": ["b"]}}])
    assert first_request(file).path == "/v1/rerank"
    file = saved(tmp_path, [{"url": EMBEDDINGS, "body": {"input": "a", "model": "e5"}}], "b.json")
    assert first_request(file, keep_model=True).body["model"] == "e5"


def test_a_prompt_gets_a_marker_unless_told_otherwise(tmp_path):
    file = saved(tmp_path, ["Hi"])
    assert markers_in(first_request(file).body["messages"][0]["content"])
    assert first_request(file, markers=False).body["messages"] == HI


def test_only_what_may_not_fit_may_be_refused(tmp_path):
    file = saved(tmp_path, ["word " * 500])
    assert not first_request(file).invites_refusal
    assert first_request(file, context=512).invites_refusal
    assert first_request(file, allow_refusals=True).invites_refusal


@pytest.mark.parametrize("without", [[], ["system-role"]])
def test_every_form_runs(tmp_path, without):
    options = {
        "file": saved(
            tmp_path,
            [
                value
                for value, _ in FORMS
                if not (without and "system" in value and "max_tokens" in value)
            ],
        )
    }
    with in_thread(without=without) as mock:
        seen = tour(mock, profile_of(mock), "own", 110, options)
    assert seen.troubles == {}
    assert {request.path for request in seen.requests} - {MESSAGES} == {
        CHAT,
        COMPLETIONS,
        RESPONSES,
    }
    longest = max((request.body.get("messages", []) for request in seen.requests), key=len)
    assert longest[-1]["content"] == "Two?"
    assert "Be brief." in longest[0]["content"]
    assert "from the file" not in longest[-2]["content"]


def test_every_pooling_form_runs_and_a_plain_prompt_is_an_input(tmp_path):
    options = {"file": saved(tmp_path, ["Hi", {"input": "Hi"}, *(v for v, _ in POOLING_FORMS)])}
    with in_thread(runner="pooling") as mock:
        model, fit = fit_of(mock, Own.features_to_try(options))
        seen = tour(mock, fit.profile(model), "own", 40, options)
    assert seen.troubles == {}
    assert {one.path for one in seen.requests} == {EMBEDDINGS, "/score", "/rerank", "/classify"}
    told = dict(Own(fit.profile(model), options).left_out())
    assert told["chat"].endswith("line 1 goes to /v1/embeddings.")
    assert told["/v1/responses or /classify"].endswith("line 2 goes to /v1/embeddings.")


def test_an_adapter_is_kept_and_any_other_model_is_replaced_aloud(tmp_path):
    file = saved(tmp_path, [{"messages": HI, "model": name} for name in ("m", "sql", "gpt", "gpt")])
    profile = Profile("m", features=frozenset({"chat"}), media=Media(["m", "sql"]))
    own = Own(profile, {"file": file})
    sent = {next(own.session(Random(n))).body.get("model", "m") for n in range(30)}
    assert sent == {"m", "sql"}
    ((part, reason),) = own.left_out()
    assert (part, "line 3 and 1 more go to m." in reason) == ("the model gpt", True)
    assert len(list(Own(profile, {"file": file, "keep_model": False}).left_out())) == 2


def test_a_picture_for_a_model_that_takes_none_is_the_files_mistake(tmp_path):
    content = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 99_999}}]
    file = saved(tmp_path, ["Hi", {"messages": [{"role": "user", "content": content}]}])
    assert "images" in Own.features_to_try({"file": file})
    with pytest.raises(UsageError, match="line 2: It has a picture"):
        first_request(file)


@pytest.mark.parametrize(("body", "store"), [({}, False), ({"store": True}, True)])
def test_a_response_is_stored_only_if_it_asks(tmp_path, body, store):
    file = saved(tmp_path, [{"input": "Hi", **body}])
    assert first_request(file, allow_refusals=True).body["store"] is store


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        ({}, {"own": 1}),
        ({"scenario": "smoke"}, {"chat": 3, "completions": 2, "tools": 2, "own": 7}),
        ({"workloads": "own=2,twins"}, {"own": 2, "twins": 1}),
    ],
)
def test_the_option_gives_the_workload_its_file(tmp_path, given, weights):
    file = saved(tmp_path, ["Hi"])
    mix = settings_from(Options(prompts=file, url="http://127.0.0.1:1", **given)).scenario.workloads
    assert {one.name: one.weight for one in mix} == weights
    assert [one.options for one in mix if one.name == "own"] == [{"file": file}]


def test_the_option_is_never_ignored(tmp_path):
    with pytest.raises(UsageError, match="Add it to --workloads"):
        settings_from(Options(prompts=saved(tmp_path, ["Hi"]), workloads="chat"))


def test_a_url_beside_a_bodys_fields_is_its_route():
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
    assert understand(body | {"url": "/v1/messages"})[2:] == (("/v1/messages",), body)
    assert understand({"text": "Hi", "url": "https://example.org/score"}).turns == ["Hi"]


def test_a_captured_request_that_continues_a_response_is_refused():
    with pytest.raises(ValueError, match="previous_response_id"):
        understand({"input": "Hi", "previous_response_id": "resp_1"})
