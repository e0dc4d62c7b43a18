"""Embeddings, adapters and pictures: a sound mock passes, and each defect trips its check."""

import json
import math
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from chaos.protocol import Answer, Choice, open_reader
from chaos.repro.standalone import client as script_client
from chaos.repro.standalone import numbers
from chaos.repro.standalone.signs import Seen
from chaos.target.api import Reply
from chaos.target.media import base_and_adapters
from chaos.wire import Profile
from chaos.workloads import WORKLOADS, Request, fingerprints, images, lora
from chaos.workloads.all_edges import all_edges
from chaos.workloads.base import Turn
from tests.mock.harness import LONG, in_thread
from tests.workloads.driver import fit_of, tour

POOLING = {"runner": "pooling", "max_model_len": 256}
ADAPTERS = {"lora_modules": ["a", "b", "c"]}
PICTURES = {"max_images": 3, "max_model_len": 512}
SERVERS = {"embeddings": POOLING, "lora": ADAPTERS, "images": PICTURES}


def fit_for(mock, name, **more):
    return fit_of(mock, WORKLOADS[name].features_to_try({}), **more)[1]


@pytest.fixture(scope="module")
def profiles():
    found = {}
    for name, settings in SERVERS.items():
        with in_thread(**settings) as mock:
            found[name] = fit_for(mock, name).profile("mock")
    return found


@pytest.mark.parametrize("name", SERVERS)
def test_a_sound_server_passes(profiles, name):
    with in_thread(**SERVERS[name]) as mock:
        seen = tour(mock, profiles[name], name, 30)
    assert seen.troubles == {}
    assert seen.counts["exercised"] >= 30
    assert any(request.verify for request in seen.requests)


def test_a_text_model_has_none_of_it():
    with in_thread() as mock:
        fit = fit_of(mock, ["adapters", "images", "embeddings", "distinct-pictures"])[1]
    assert {"adapters", "images", "embeddings"} <= fit.lacks.keys() - fit.features


def test_a_pooling_server_states_its_context_in_a_refusal():
    with in_thread(**POOLING) as mock:
        fit = fit_for(mock, "embeddings", knows_context=False)
    assert fit.context_length == 256
    assert fit.features == {"embeddings", "score", "rerank", "classify"}


@pytest.mark.parametrize(
    ("defect", "trouble", "sign"),
    [
        ("no-results", "pooling:wrong-count", numbers.results_are_wrong),
        ("reversed-results", "pooling:out-of-order", numbers.results_are_wrong),
        ("repeated-index", "pooling:wrong-index", numbers.results_are_wrong),
        ("nan-result", "pooling:not-finite", numbers.results_are_wrong),
        ("short-embedding", "pooling:wrong-dimension", numbers.results_are_wrong),
        ("zero-embedding", "pooling:zero-vector", numbers.results_are_wrong),
        ("garbled-base64", "pooling:bad-base64", numbers.results_are_wrong),
        ("wrong-document", "pooling:wrong-document", numbers.results_are_wrong),
        ("batch-mix-up", "embeddings:differs-in-batch", numbers.results_differ),
        ("same-embedding", "embeddings:same-for-all", numbers.results_are_all_the_same),
    ],
)
def test_a_pooling_defect_shows_to_the_workload_and_to_a_script(profiles, defect, trouble, sign):
    def shows(mock, requests):
        url = f"http://127.0.0.1:{mock.port}"
        sent = [{"path": one.path, "body": json.dumps(one.body)} for one in requests]
        return sign(Seen(url, "mock", script_client.send_all(url, [sent]), "", "0.15"))

    with in_thread(defect=[defect], **POOLING) as bad, in_thread(**POOLING) as sound:
        seen = tour(bad, profiles["embeddings"], "embeddings", 60, until=trouble)
        assert trouble in seen.troubles
        assert shows(bad, seen.requests[-3:])
        assert not shows(sound, seen.requests[-3:])


@pytest.mark.parametrize(
    ("rounding", "fails"),
    [((0.1,), False), ((0.2, -0.09), False), ((0.2, 0), True), ((0.4,), True)],
)
def test_embeddings_may_differ_by_rounding(rounding, fails):
    """Each later result is turned by so many radians."""
    workload, request = (
        WORKLOADS["embeddings"](Profile("m"), {}),
        Request("/v1/embeddings", {"input": ["a"]}),
    )
    *earlier, last = (Answer(vectors=[[math.cos(a), math.sin(a)]]) for a in (0, *rounding))
    verify = workload.check_for(request, [Turn(request, answer) for answer in earlier])
    assert bool(list(verify(last))) == fails


@pytest.mark.parametrize(
    ("feature", "path", "in_batch", "alone", "fails"),
    [
        ("classify", "/classify", [0.999, 0.001], [0.97, 0.03], True),
        ("classify", "/classify", [0.999, 0.001], [0.997, 0.003], False),
        ("classify", "/classify", [1, 0], [1, 1e-5], False),
        ("classify", "/classify", [0.001], [0.03], False),
        ("embeddings", "/score", [1], [0.82], True),
        ("embeddings", "/score", [0.85], [0.82], False),
        ("classify", "/score", [0.6], [0.42], False),
    ],
)
def test_a_mix_up_shows_where_all_results_lie_close(feature, path, in_batch, alone, fails):
    workload = WORKLOADS["embeddings"](Profile("m", features=frozenset({feature})), {})
    request = Request(path, {"input": ["a"], "text_2": ["a"]})
    turns = [Turn(request, Answer(vectors=[one])) for one in (in_batch, alone)]
    assert bool(list(workload.check_for(request, turns)(Answer(vectors=[alone])))) == fails


@pytest.mark.parametrize(
    ("path", "result", "texts", "fails"),
    [("/score", [0.5], 16, True), ("/score", [0.5], 4, False), ("/classify", [0, 1], 16, False)],
)
def test_one_score_for_many_texts_fails(path, result, texts, fails):
    request = Request(path, {key: list(map(str, range(texts))) for key in ("input", "text_2")})
    verify = WORKLOADS["embeddings"](Profile("m"), {}).check_for(request, [])
    assert bool(list(verify(Answer(vectors=[result] * texts)))) == fails


@pytest.mark.parametrize(
    ("defect", "name", "trouble"),
    [
        ("ignores-adapter", "lora", "lora:wrong-adapter"),
        ("damaged-adapter", "lora", "lora:answer-changed"),
        ("wrong-picture", "images", "images:answer-changed"),
    ],
)
def test_other_weights_or_pictures_show(profiles, defect, name, trouble):
    with in_thread(defect=[defect], **SERVERS[name]) as bad:
        assert trouble in tour(bad, profiles[name], name, 60, until=trouble).troubles


def test_a_neighbours_adapter_is_named(profiles):
    request = lora.fingerprint_request(profile := profiles["lora"], "a", 0)
    verify = WORKLOADS["lora"](profile, {}).check_for(request, [])
    with (
        in_thread(defect=["wrong-adapter"], token_interval="2ms", **ADAPTERS) as bad,
        bad.open("/v1/completions", LONG | {"model": "b"}),
    ):
        (found,) = verify(bad.answer(request.path, request.body))
    assert found.evidence.startswith("A request for a got the logprobs of b.")


def test_the_base_model_answers_as_before_while_its_adapters_are_unloaded(profiles):
    request = lora.fingerprint_request(profile := profiles["lora"], "mock", 0)
    verify = WORKLOADS["lora"](profile, {}).check_for(request, [])
    with in_thread(**ADAPTERS) as mock:
        for name in ADAPTERS["lora_modules"]:
            with mock.open(
                "/v1/unload_lora_adapter", json.dumps({"lora_name": name}).encode()
            ) as reply:
                assert reply.status == 200
        assert not list(verify(mock.answer(request.path, request.body)))


def test_a_gpus_rounding_is_no_mix_up(profiles):
    profile, rng = profiles["lora"], Random(0)
    workload = WORKLOADS["lora"](profile, {})
    for model in profile.media.models:
        request = lora.fingerprint_request(profile, model, 1)
        own = profile.media.of_models.by_request[fingerprints.digest(request.body)]
        verify = workload.check_for(request, [])
        for _ in range(200):
            noisy = [value + rng.gauss(0, 0.2) for value in own.logprobs]
            assert not list(verify(Answer([Choice(logprobs=noisy)])))


def test_adapters_that_answer_alike_are_named():
    with in_thread(lora_modules=["a=/same", "b=/same", "c"]) as mock:
        fit = fit_for(mock, "lora")
    assert "told apart: a and b." in fit.lacks["distinct-adapters"]
    assert fit.media.of_models.by_request


@pytest.mark.parametrize(
    ("defect", "name"), [("ignores-adapter", "lora"), ("wrong-picture", "images")]
)
def test_an_adapter_or_picture_that_never_had_an_effect_fails(profiles, defect, name):
    trouble = f"{name}:no-effect"
    with in_thread(defect=[defect], **SERVERS[name]) as bad:
        profile = fit_for(bad, name, no_consent="No.").profile("mock")
        assert trouble in tour(bad, profile, name, 60, until=trouble).troubles
        excused = fit_for(bad, name, no_consent="No.", standin=True).media
    assert excused.of_models.without_effect == excused.of_pictures.without_effect == {}
    with in_thread(**SERVERS[name]) as mended:
        assert trouble not in tour(mended, profile, name, 10).troubles


def test_a_shared_server_gets_ordinary_pictures_and_keeps_its_adapters(profiles):
    def requests(name, profile):
        workload = WORKLOADS[name](profile, {})
        return [next(workload.session(Random(n))) for n in range(40)]

    def is_heavy(request):
        return request.copies or request.drop or len(request.body["messages"][0]["content"]) > 2

    with in_thread(**PICTURES | ADAPTERS) as mock:
        wanted = [f for name in ("images", "lora") for f in WORKLOADS[name].features_to_try({})]
        fit = fit_of(mock, wanted, no_consent="It is shared.")[1]
    assert fit.lacks["heavy-pictures"] == "It is shared."
    assert fit.lacks["adapter-swapping"] == "Only mock, a get requests. It is shared."
    assert "1023x1025" not in fit.media.picture_tokens
    assert not any(map(is_heavy, requests("images", fit.profile("mock"))))
    assert any(request.copies for request in requests("images", profiles["images"]))
    assert {one.body["model"] for one in requests("lora", fit.profile("mock"))} == {"mock", "a"}


def test_adapters_are_found_under_any_name_of_their_base():
    cards = [
        {"id": "first", "root": "/m"},
        {"id": "second", "root": "/m"},
        {"id": "a", "root": "/a", "parent": "first"},
        {"id": "foreign", "root": "/f", "parent": "another"},
    ]
    listing = Reply(200, json.dumps({"data": cards}).encode())
    assert base_and_adapters(listing, "second") == ["second", "a"]
    assert base_and_adapters(listing, "a") == ["first", "a"]


def test_pictures_keep_to_the_servers_limits_and_to_a_size_of_body(profiles):
    media = profiles["images"].media
    assert media.max_pictures == 3
    assert {"64x64", "1024x768", "noise"} <= media.picture_tokens.keys()
    assert "1920x1080" not in media.picture_tokens
    heavy = replace(media, max_pictures=16, picture_tokens={"noise": 1, "64x64": 1})
    workload = WORKLOADS["images"](replace(profiles["images"], media=heavy), {})
    bodies = [json.dumps(next(workload.session(Random(n))).body) for n in range(12)]
    assert images.MAX_BYTES / 2 < max(map(len, bodies)) < 2**20
    assert len(set(bodies)) == 12


@pytest.mark.parametrize(("name", "field"), [("images", "image"), ("embeddings", "input")])
def test_boundary_has_edges_for_them(profiles, name, field):
    profile, statuses = profiles[name], set()
    edges = [by_api[0] for by_api in all_edges(profile).values() if by_api[0].field == field]
    with in_thread(**SERVERS[name]) as mock:
        for edge in (edge for edge in edges if edge.size < 100):
            statuses.add(mock.send(edge.path, {"max_tokens": 1} | edge.make())[0])
    assert statuses == {200, 400}


def test_a_vector_for_each_token_is_no_malformed_embedding():
    data = [{"index": 0, "embedding": [[0.5, 0.1]]}, {"index": 1, "embedding": [[0.5, 0.1]] * 2}]
    reader = open_reader("/v1/embeddings", {"input": ["a", "b c"]})
    reader.feed(json.dumps({"data": data, "usage": {"total_tokens": 3}}).encode(), 0)
    reader.finish()
    assert reader.violations == []


def test_real_replies_pass_and_yield_their_results_in_the_order_of_the_inputs():
    """Of all-MiniLM-L6-v2 and ms-marco-MiniLM-L6-v2. The second input is the query."""
    sizes = []
    for line in Path(__file__).with_name("pooling-0.36.0.jsonl").read_text().splitlines():
        record = json.loads(line)
        reader = open_reader(record["path"], record["body"])
        reader.feed(record["reply"].encode(), 0)
        reader.finish()
        other, same = reader.answer().vectors
        assert reader.violations == []
        assert "input" in record["body"] or same[0] > other[0] + 0.5
        sizes.append(len(same))
    assert sizes == [384, 1, 1, 1, 1, 1]
