"""The bug report, as a maintainer of vLLM gets it."""

import ast
import json
from types import SimpleNamespace

import anyio
import pytest

from chaos.repro.bug_report import SECURITY_FORM, Extras, bug_report
from chaos.repro.case import Case
from chaos.repro.local_paths import without_paths
from chaos.repro.parser_script import parser_script
from chaos.repro.raw_text import RawText, find_raw_text
from chaos.scenario import FaultChoice
from chaos.store.bundle import Firing
from chaos.target.api import Reply
from chaos.triage import RootCause
from tests.mock.harness import CHAT, TOOLS, chat
from tests.repro.made_up import bundle, flight

DEATH = "engine_death:ValueError:add_request:too-many"
LAUNCHER = ["/home/ann/env/bin/python", "-m", "vllm.entrypoints.cli.main", "serve"]


def command_in(report):
    return report.partition("```sh\n")[2].partition("\n")[0]


@pytest.mark.parametrize(
    ("simulator", "launched", "plain"),
    [
        (
            "standin",
            "org/model --port 4 --chat-template /home/ann/t.jinja --tool-call-parser hermes",
            "org/model --chat-template t.jinja --tool-call-parser hermes",
        ),
        ("emulator", "tiny --host 127.0.0.1", "MODEL --served-model-name tiny"),
        ("emulator", "org/model --shrink-model -tp 2", "org/model -tp 2"),
        (
            None,
            "/data/m --api-key a b --ssl-keyfile=/k --lora-modules x=/data/x --port-like 1",
            "m --lora-modules x=x --port-like 1",
        ),
    ],
)
def test_the_command_is_plain_vllm_serve(simulator, launched, plain):
    made = bundle("done-marker:missing:completions", flight(1, {"prompt": "Hi"}))
    if simulator:
        setattr(made.environment, simulator, True)
    made.environment.launched = [*LAUNCHER, *launched.split()]
    assert command_in(bug_report(made, "", False)) == f"vllm serve {plain}"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (
            'File "/home/a b/env/lib/python3.11/site-packages/vllm/x.py", line',
            'File "vllm/x.py", line',
        ),
        ('File "/home/ann/src/vllm/vllm/v1/x.py"', 'File "vllm/v1/x.py"'),
        ('File "/home/ann/.pyenv/lib/python3.12/asyncio/a.py"', 'File "python3.12/asyncio/a.py"'),
        ("model='/data/ann/llama', LD=/opt/a/lib:/opt/b/lib64", "model='llama', LD=lib:lib64"),
        ("POST /v1/chat/completions to https://a.test/b/c, 1/2/3 </think>/a", None),
    ],
)
def test_paths_lose_what_is_local(text, kept):
    assert without_paths(text) == (kept or text)


def test_a_death_that_any_client_can_cause_is_to_be_reported_in_private():
    made = bundle(DEATH, flight(1, {"model": "/home/ann/llama", "prompt": "/my/own/words"}))
    made.profile = type(made.profile)("/home/ann/llama")
    made.root_cause = RootCause("ValueError", "Too many for /home/ann/llama.")
    made.finding.evidence = ['File "/home/ann/env/site-packages/vllm/a.py", line 1']
    report = bug_report(made, "", True, Extras(collected_env="PATH=/home/ann/bin"))
    assert report.startswith("# [Bug]: One request kills the engine: `ValueError: Too many for")
    assert SECURITY_FORM in report
    assert "/home/ann" not in report
    assert '{"model": "llama", "prompt": "/my/own/words"}' in report

    assert SECURITY_FORM not in bug_report(made, "", True, Extras(dies_of_anything=True))
    made.faults = [Firing(0, FaultChoice("freeze-engine"))]
    assert SECURITY_FORM not in bug_report(made, "", False)


def test_one_long_request_is_shown_whole():
    made = bundle(DEATH, flight(1, {"allowed_token_ids": list(range(1025))}))
    assert made.flights[0].body in bug_report(made, "", True)


def test_among_many_steps_the_one_that_went_wrong_is_shown():
    made = bundle(DEATH, *(flight(number, {"prompt": f"p{number}"}) for number in range(1, 31)))
    made.flights[24].is_offender = True
    report = bug_report(made, "", False)
    assert report.index("**25.**") < report.index("p25") < report.index("that went wrong")
    assert "The other 20 steps" in report


class OneReply:
    """In place of the driver. A token is one byte, and 0 ends the answer."""

    def __init__(self, request, steps):
        events = [{"choices": [{"index": 0, "delta": {}}], "prompt_token_ids": list(b"Hi")}]
        for text, delta in steps:
            choice = {"index": 0, "delta": delta, "token_ids": list(text), "finish_reason": "stop"}
            events.append({"choices": [choice]})
        request.response = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        self.request, self.api = request, self

    async def shows(self, case, keeps_replies):
        return keeps_replies and json.loads(case.requests[0].body)["return_token_ids"]

    async def offender(self):
        return self.request

    async def sent(self):
        return [self.request]

    async def post(self, path, body, timeout, direct):
        text = bytes(body["tokens"]).decode(errors="replace")
        return Reply(200, json.dumps({"prompt": text}).encode())


def raw_text_of(body, steps):
    request = flight(1, body | {"stream": True}, CHAT)
    return anyio.run(find_raw_text, OneReply(request, steps), Case([request], []), 1)


def test_the_raw_text_has_the_chunks_that_the_parser_got():
    steps = [(b"a\xc3", {"content": "a"}), (b"\xa9<", {"content": "é"}), (b"\0", {})]
    raw = raw_text_of(chat(**TOOLS), steps)
    assert (raw.chunks, raw.end_of_prompt, raw.parsed) == (["a", "é<", ""], "Hi", ["", "aé", []])
    assert raw_text_of(chat(), [(b"as it is\0", {"content": "as it is"})]) is None


def test_the_parsers_script_holds_the_models_text_only_as_text():
    chunks = ["'''\"\"\"\n```\n", "$request; import os # \x1b"]
    raw = RawText(flight(1, chat(**TOOLS), CHAT), chunks)
    command = ["vllm", "serve", "m", "--tool-call-parser", "hermes"]
    script = anyio.run(parser_script, raw, SimpleNamespace(command=[]), "/data/m", command)
    values = {
        node.targets[0].id: ast.literal_eval(node.value)
        for node in ast.parse(script.source).body
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").isupper()
    }
    assert (values["CHUNKS"], values["TOKENIZER"], values["TOOL_PARSER"]) == (chunks, "m", "hermes")
    made = bundle("tool-calls:unknown-name:chat", raw.request)
    report = bug_report(made, "", True, Extras(raw_text=raw, parser_script=script))
    assert "````python\n" in report
    assert "It has not been run" in report
