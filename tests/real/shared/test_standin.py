import json
import math
import re
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from chaos.target.standin import DEFAULT_MODEL, standin_environment

pytestmark = pytest.mark.vllm

TRIP = {
    "type": "object",
    "properties": {
        "place": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
    },
    "required": ["place", "days"],
}
FUNCTIONS = [
    {"name": "plan_trip", "parameters": TRIP},
    {"name": "get_time", "parameters": {"type": "object", "properties": {}}},
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]


@pytest.fixture
def client(vllm_url):
    with httpx.Client(base_url=vllm_url, timeout=120) as client:
        yield client


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def chat(client, text, **body):
    messages = [{"role": "user", "content": text}]
    return post(client, "/v1/chat/completions", messages=messages, **body)["choices"]


def complete(client, prompt="Once", **body):
    body = {"max_tokens": 16, "return_token_ids": True, **body}
    return post(client, "/v1/completions", prompt=prompt, **body)["choices"]


def metric_samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def preemptions(client):
    return sum(s.value for s in metric_samples(client) if s.name == "vllm:num_preemptions_total")


def assert_fits(name, arguments):
    arguments = json.loads(arguments)
    if name == "get_time":
        assert arguments == {}
    else:
        assert name == "plan_trip"
        assert isinstance(arguments["place"]["city"], str)
        assert arguments["days"] in range(1, 10)


def test_it_repeats_a_word_and_stops(client):
    [choice] = chat(client, "Repeat this word: k7Qx9-zürich")
    assert (choice["message"]["content"], choice["finish_reason"]) == ("k7Qx9-zürich", "stop")


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"seed": 7}])
def test_streamed_text_equals_plain_text(client, sampling):
    body = {"prompt": "Once", "max_tokens": 60, "min_tokens": 60, **sampling}
    stream = client.post("/v1/completions", json={**body, "stream": True}).content
    chunks = [json.loads(data) for data in re.findall(rb"^data: (\{.*)$", stream, re.MULTILINE)]
    streamed = "".join(chunk["choices"][0]["text"] for chunk in chunks)
    assert streamed == complete(client, **body)[0]["text"]
    assert not streamed.isascii()


def test_choices_differ_and_some_end_by_themselves(client):
    choices = chat(client, "Tell a story.", n=12, max_tokens=50)
    assert len({choice["message"]["content"] for choice in choices}) == 12
    assert {choice["finish_reason"] for choice in choices} == {"stop", "length"}


@pytest.mark.parametrize("top", [0, 20])
def test_logprobs_are_a_distribution(client, top):
    options = {"logprobs": True, "top_logprobs": top, "return_tokens_as_token_ids": True}
    [choice] = chat(client, "Hello", temperature=0, max_tokens=8, **options)
    assert len(choice["logprobs"]["content"]) == 8
    for entry in choice["logprobs"]["content"]:
        rivals = [rival["logprob"] for rival in entry["top_logprobs"]]
        assert -20 < entry["logprob"] < 0
        assert len(rivals) == top
        assert rivals == sorted(rivals, reverse=True)
        assert rivals[:1] == [entry["logprob"]][:top]
        assert sum(map(math.exp, rivals)) <= 1.00001


def test_prompt_logprobs_cover_a_prompt_that_is_prefilled_in_chunks(client):
    longest = client.get("/v1/models").json()["data"][0]["max_model_len"]
    prompt = list(range(100, 100 + min(longest - 2, 2500)))
    [choice] = complete(client, prompt, max_tokens=1, prompt_logprobs=1)
    first, *rest = choice["prompt_logprobs"]
    assert first is None
    assert all(row[str(t)]["logprob"] < 0 for t, row in zip(prompt[1:], rest, strict=True))


def test_sampling_limits_are_honoured(client):
    def tokens(**body):
        return complete(client, **body)[0]["token_ids"]

    greedy = tokens(temperature=0)
    assert tokens(top_k=1, temperature=2, seed=3) == greedy
    assert set(tokens(allowed_token_ids=[900, 901])) <= {900, 901}
    assert set(tokens(logit_bias={"900": 100})) == {900}
    assert greedy[0] not in tokens(temperature=0, logit_bias={str(greedy[0]): -100})
    order = "Repeat this word: river"
    assert len(tokens(prompt=order, min_tokens=12, max_tokens=12)) == 12
    assert len(tokens(prompt=order, ignore_eos=True)) == 16
    assert tokens(prompt=order, bad_words=["river"])[0] != tokens(prompt=order)[0]


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"[a-z]+@[a-z]+\.(com|org)"}, r"[a-z]+@[a-z]+\.(com|org)"),
        ({"choice": ["yes", "nein", "はい"]}, "yes|nein|はい"),
        ({"grammar": 'root ::= "(" root ")" | [0-9]+'}, r"\(*[0-9]+\)*"),
        ({"json": TRIP}, r'\{"place": \{"city": ".*"\}, "days": [1-9]\}'),
        ({"json_object": True}, r"\{.*\}"),
    ],
)
def test_grammars_are_obeyed_and_finished(client, constraint, pattern):
    for choice in chat(client, "Answer.", n=8, max_tokens=60, structured_outputs=constraint):
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch(pattern, choice["message"]["content"])


def test_tools_are_called_singly_in_parallel_or_not_at_all(client):
    choices = chat(client, "Plan a trip.", tools=TOOLS, n=32, max_tokens=250)
    calls = [choice["message"].get("tool_calls") or [] for choice in choices]
    assert {0, 1, 2} <= set(map(len, calls))
    for call in (call for some in calls for call in some):
        assert_fits(**call["function"])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "plan_trip"}}]
)
def test_forced_calls_fit_their_schema(client, choice, strict):
    tools = [{"type": "function", "function": {**each, "strict": strict}} for each in FUNCTIONS]
    for answer in chat(client, "Go.", tools=tools, tool_choice=choice, n=6, max_tokens=250):
        assert answer["message"]["tool_calls"]
        for call in answer["message"]["tool_calls"]:
            assert_fits(**call["function"])


def test_responses_call_functions(client):
    tools = [{"type": "function", **function} for function in FUNCTIONS]
    response = post(client, "/v1/responses", input="Go.", tools=tools, tool_choice="required")
    assert response["output"]
    for item in response["output"]:
        assert_fits(item["name"], item["arguments"])


def test_preemption_changes_nothing(client):
    cache = next(s.labels for s in metric_samples(client) if s.name == "vllm:cache_config_info")
    capacity = int(cache["num_gpu_blocks"]) * int(cache["block_size"])
    # All the prompts fit in the cache together, and all the answers don't.
    count = max(16, capacity // 400)
    prompts = [[100 + index] * (capacity // count - 48) for index in range(count)]

    def answers(some):
        choices = complete(client, some, max_tokens=128, ignore_eos=True, seed=1, logprobs=1)
        return [(choice["token_ids"], choice["logprobs"]["token_logprobs"]) for choice in choices]

    before = preemptions(client)
    crowded = answers(prompts)
    assert preemptions(client) > before
    assert crowded == answers(prompts[: count // 2]) + answers(prompts[count // 2 :])


CORRUPT_THE_PREFIX_CACHE = """
import json, sys
from vllm import LLM, SamplingParams

llm = LLM(sys.argv[1], enforce_eager=True)

def answer():
    greedy = SamplingParams(temperature=0)
    [result] = llm.generate([{"prompt_token_ids": list(range(100, 200))}], greedy, use_tqdm=False)
    return list(result.outputs[0].token_ids)

def overwrite_one_slot(worker):
    next(iter(worker.runner.cache.blocks.values()))[3] += 1

answers = {"cold": answer(), "cached": answer()}
llm.collective_rpc(overwrite_one_slot)
answers["corrupt"] = answer()
llm.reset_prefix_cache()
answers["recomputed"] = answer()
with open(sys.argv[2], "w") as file:
    json.dump(answers, file)
"""


def test_one_wrong_slot_in_the_prefix_cache_changes_the_answer(tmp_path):
    result = tmp_path / "answers.json"
    engine = subprocess.run(
        [sys.executable, "-c", CORRUPT_THE_PREFIX_CACHE, DEFAULT_MODEL, result],
        env={**standin_environment(), "VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert engine.returncode == 0, engine.stderr[-3000:]
    answers = json.loads(result.read_text())
    assert answers["cold"] == answers["cached"] == answers["recomputed"] != answers["corrupt"]
