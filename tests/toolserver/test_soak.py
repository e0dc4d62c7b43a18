"""Whole runs against the mock, which makes no tool calls. The test stands in for it there."""

import anyio
import pytest

from chaos.toolserver.access import TOKEN_VARIABLE
from chaos.workloads.mcp import REQUEST_ID_PREFIX
from tests.harness import clean_env, mock_command, soak, soaking
from tests.toolserver.client import call, session_with
from tests.toolserver.conftest import TOKEN

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
SCENARIO = """
users = 2
workloads = { chat = 1, mcp = 1 }
timeouts = { idle = "3s" }
"""


def arguments(tmp_path, *more):
    (tmp_path / "mcp.toml").write_text(SCENARIO)
    return ["mcp.toml", *more, "--", *mock_command()]


async def test_a_session_that_outlasts_the_load_fails_the_run(tools, tmp_path):
    args = arguments(tmp_path, "--duration", "4s", "--tool-server", tools.url)
    with soaking(tmp_path, *args, env=clean_env(**{TOKEN_VARIABLE: TOKEN})) as run:
        run.wait_for("Load on")
        async with session_with(tools, f"{REQUEST_ID_PREFIX}left") as session:
            await call(session)
            await anyio.to_thread.run_sync(run.finish)

    assert run.status == 1, run.output
    assert "tool-sessions:left-open" in run.signatures("error")
    assert not any(TOKEN.encode() in file.read_bytes() for file in run.files)


def test_with_no_call_and_no_ledger_the_run_is_inconclusive_and_says_why(tmp_path):
    run = soak(tmp_path, *arguments(tmp_path, "--duration", "1s"))

    assert run.status == 3, run.output
    assert "The workload mcp never did its job" in run.output
    assert "tool-sessions" in [skip["name"] for skip in run.verdict["skipped"]]


def test_the_wrong_token_is_bad_usage(tools, tmp_path):
    args = arguments(tmp_path, "--tool-server", tools.url)
    run = soak(tmp_path, *args, env=clean_env(**{TOKEN_VARIABLE: "another"}))

    assert run.status == 2
    assert "refuses the token" in run.output
