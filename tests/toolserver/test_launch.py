from contextlib import ExitStack
from dataclasses import replace
from random import Random

import pytest
from msgspec import structs

from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.monitors.recorder import Recorder
from chaos.protocol import Answer
from chaos.run.companions import Companions
from chaos.run.tool_companion import PARSER_VARIABLE
from chaos.toolserver.access import TOKEN_VARIABLE
from chaos.wire import Profile
from chaos.workloads.mcp import REQUEST_ID_PREFIX, Mcp

pytest.importorskip("mcp")
SERVE = ["vllm", "serve", "model"]


def launch(command, standin=False, **given):
    settings = settings_from(Options(workloads="mcp", server_command=command, **given), {})
    settings = replace(settings, options=structs.replace(settings.options, standin=standin))
    companions = Companions(settings, Recorder(), None, ExitStack())
    added = companions.settings.command[len(settings.command) :]
    return added, companions.settings.env, *companions.handles


@pytest.mark.parametrize("standin", [False, True])
def test_a_launched_vllm_is_pointed_at_our_server(standin):
    added, env, tools = launch(SERVE, standin)

    assert added == ["--tool-server", tools.url.removeprefix("http://")]
    assert (PARSER_VARIABLE in env) == standin


@pytest.mark.parametrize("command", [[*SERVE, "--tool-server", "demo"], ["./start.sh"]])
def test_any_other_command_is_left_alone(command):
    added, _, tools = launch(command)

    assert (added, tools) == ([], None)


@pytest.mark.parametrize("address", ["127.0.0.1:8001", "http://127.0.0.1:8001/sse"])
def test_the_users_server_is_used_when_named(address, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    added, _, tools = launch(SERVE, tool_server=address)

    assert (added, tools.url) == (["--tool-server", "127.0.0.1:8001"], "http://127.0.0.1:8001")


def test_requests_are_streamed_and_not_and_count_only_with_a_call():
    workload = Mcp(Profile("model"), {})
    bodies = [next(workload.session(Random(seed))).body for seed in range(20)]

    assert {body["stream"] for body in bodies} == {True, False}
    assert len({b["request_id"] for b in bodies if REQUEST_ID_PREFIX in b["request_id"]}) == 20
    assert workload.did_its_job(Answer(builtin_calls=1))
    assert not workload.did_its_job(Answer())
