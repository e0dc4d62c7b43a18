import anyio

from chaos.target.api import ServerApi
from chaos.wire import Endpoint
from tests.mock.harness import COMPLETIONS, in_thread


def test_a_trial_that_was_refused_may_be_refused_in_a_replay_too():
    async def try_both(port):
        api = ServerApi(Endpoint(f"http://127.0.0.1:{port}"), 20, {})
        api.model = "mock"
        try:
            for prompt in ("Hi", [2**22]):
                await api.post(COMPLETIONS, {"prompt": prompt, "max_tokens": 1}, 20)
        finally:
            await api.close()
        return [request.invites_refusal for request in api.recent]

    with in_thread() as server:
        assert anyio.run(try_both, server.port) == [False, True]
