"""Every workload against real vLLM. It may find only the defects in docs/vllm-defects.md."""

import json
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import anyio
import pytest

from chaos.target.api import ServerApi
from chaos.target.models import choose_model
from chaos.target.survey import survey_inputs
from chaos.wire import Endpoint, Profile
from chaos.workloads.known_fields import KNOWN_FIELDS
from tests.harness import soak
from tests.mock.harness import Client
from tests.workloads.driver import fit_of

pytestmark = pytest.mark.vllm
MIX = "chat,completions,tools=3,responses=2,sampling=2,structured=2,pressure,boundary=2,twins=2,own"
MIX += ",messages=2,stored-responses"
CONFIRMED = (
    "tool-calls:arguments-not-json-under-auto:chat",
    "tool-calls:arguments-not-json-under-auto:responses",
    "tool-calls:arguments-not-json-under-auto:messages",
    "tool-calls:unknown-name:messages",
    "tool-calls:unknown-name:chat",
    "tool-calls:unknown-name:responses",
    "twins:stream-text-end-lost-with-tools:chat",
    "text-leak:text-without-tokens-after-token-ids:completions",
    "logprobs:not-finite:completions",
    "twins:stream-text-*-with-*reasoning:chat",
    "twins:stream-call-lost-with-tools-and-reasoning:chat",
    "twins:stream-reasoning-*lost-with-reasoning:chat",
    "structured:breaks-*-after-streamed-reasoning:chat",
    "invalid-input:stop:*",
    "invalid-input:bad_words:*",
    "invalid-input:request_id:*",
    "invalid-input:grammar:*",
    "invalid-input:regex:*",
    "invalid-input:json*:*",
    "invalid-input:choice:*",
    "invalid-input:*:connection-cut",
    "exception:UnicodeEncodeError:encode:*",
    "exception:PydanticSerializationError:*",
    "exception:TypeError:encode:textencodeinput-must-be-union",
    "exception:OverflowError:encode:*",
    "exception:VLLMValidationError:*",
)


def unconfirmed(run):
    return {s for s in run.signatures() if not any(fnmatchcase(s, each) for each in CONFIRMED)}


@pytest.fixture
def client(vllm_url):
    address = urlsplit(vllm_url)
    return Client(address.port, address.hostname)


def test_the_trials_find_what_the_stand_in_offers(client):
    _, fit = fit_of(client, knows_context=False)
    expected = {"reasoning", "unparsed-reasoning", "responses-reasoning", "guided-fields"}
    expected |= {"messages-thinking", "messages-thinking-budget"}
    expected |= {"embeddings", "score", "rerank", "classify", "pooling", "images", "generate"}
    assert set(fit.lacks) == expected
    assert (fit.max_logprobs, fit.raw_logits) == (20, False)
    assert fit.context_length > 2048


def test_the_stand_ins_answers_are_not_scored_again(client):
    _, fit = fit_of(client, ["rescoring"])
    assert "no model computes them" in fit.lacks["rescoring"]


def test_the_survey_finds_the_fields_and_sizes(vllm_url):
    async def survey():
        api = ServerApi(Endpoint(vllm_url), 10, {})
        try:
            api.model, _ = choose_model(await api.get("/v1/models"), None)
            return await survey_inputs(api, Profile("", features={"chat", "completions"}), 120)
        finally:
            await api.close()

    profile = anyio.run(survey)
    assert (profile.vocabulary, profile.block_size % 16, profile.block_size > 0) == (49152, 0, True)
    assert 5 < profile.template_tokens < 100
    for path, known in KNOWN_FIELDS.items():
        assert {field.name for field in known} <= {one.name for one in profile.request_fields[path]}


def test_all_workloads_find_only_confirmed_defects(vllm_url, tmp_path):
    turns = [{"from": "human", "value": text} for text in ("Name a river.", "And another?")]
    (tmp_path / "mine.json").write_text(json.dumps([{"conversations": turns}]))
    scenario = '[server]\ndeterministic = true\n[workloads.own]\nfile = "mine.json"\n'
    # A busy machine may not fill the cache in so short a run.
    scenario += "[workloads.pressure]\nfill_cache = false\n"
    scenario += '[[faults]]\nname = "disconnect-rst"\nshare = 0.1\n'
    (tmp_path / "all.toml").write_text(scenario)
    options = ["--workloads", MIX, "--duration", "25s", "--seed", "1", "--allow-disruption"]
    run = soak(tmp_path, "all.toml", "--url", vllm_url, *options, timeout=300)

    assert unconfirmed(run) == set(), run.output
    assert "never did its job" not in run.output
    assert run.totals["engine_deaths"] == 0
    assert min(run.totals["ok"], run.totals["rejected"], run.totals["abandoned"]) > 0


def test_pressure_forces_preemption_which_changes_no_answer(vllm_url, client, tmp_path):
    before = client.metric("num_preemptions_total")
    (tmp_path / "same.toml").write_text("[server]\ndeterministic = true\n")
    options = ["--workloads", "pressure=2,twins", "--users", "48", "--duration", "12s"]
    options += ["--seed", "1", "--allow-disruption"]
    run = soak(tmp_path, "same.toml", "--url", vllm_url, *options, timeout=300)

    assert unconfirmed(run) == set(), run.output
    assert client.metric("num_preemptions_total") > before
