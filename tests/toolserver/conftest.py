import re

import pytest

from chaos.toolserver.access import TOKEN_VARIABLE
from chaos.toolserver.handle import ToolServer
from tests.harness import CLI, clean_env, started

TOKEN = "a-token-for-tests"


@pytest.fixture(scope="package")
def tools(tmp_path_factory):
    pytest.importorskip("mcp")
    folder, env = tmp_path_factory.mktemp("tools"), clean_env(**{TOKEN_VARIABLE: TOKEN})
    with started([*CLI, "tool-server", "--port", "0"], folder, env) as run:
        run.wait_for("Start vLLM with")
        yield ToolServer(re.search(r"http://\S+", run.output)[0], TOKEN)


@pytest.fixture
def anyio_backend():
    return "asyncio"
