"""How the controller sees a fleet through its router, and each replica's share of the work."""

from itertools import count
from types import SimpleNamespace

import anyio
import pytest

from chaos.events import ServerSample, ServerUp
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder
from chaos.monitors.routed import RoutedWork, summed_sample
from chaos.target.api import Reply
from chaos.target.router_api import RouterApi
from chaos.wire import Endpoint

ABORTED = Reply(200, b'{"choices": [{"finish_reason": "abort"}]}')


def test_our_own_requests_are_not_taken_for_the_routers():
    api, recorder = SimpleNamespace(sent=0), Recorder()
    work = RoutedWork(api, recorder, LivenessState())

    def sample(at, finished, sent):
        api.sent = sent
        recorder.record(ServerSample(at, 0, 0, generated_tokens=finished, finished=finished))
        work.record(is_load=True)
        return recorder.history.routed

    recorder.record(ServerUp(1))
    # The second of ours is sent before one sample, and counted only by the next.
    assert [sample(2, 500, 0), sample(3, 501, 2), sample(4, 502, 2)] == [0, 0, 0]
    assert not work.worked_at
    assert sample(5, 510, 3) == 7
    recorder.record(ServerUp(6))
    assert [sample(7, 1, 3), sample(8, 4, 3)] == [7, 10]
    # One that only finishes does not show that the router still sends any.
    recorder.record(ServerSample(9, 2, 0, generated_tokens=4, finished=4))
    sample(10, 6, 3)
    assert work.received_after == 8
    assert summed_sample([work, work]).generated_tokens == 2 * (10 + 5)


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([Reply(502), ABORTED, Reply(200)], 200),
        ([None, Reply(200)], 200),
        ([Reply(502)], 502),
    ],
)
def test_the_fleet_serves_if_any_request_is_answered(replies, status):
    turns, prompts = count(), []

    class Routed(RouterApi):
        async def post(self, path, body, *_):
            prompts.append(str(body))
            return replies[next(turns) % len(replies)] or await anyio.sleep_forever()

    url = "http://127.0.0.1:1"
    api = Routed(Endpoint(url), 1, {}, lambda: False, [SimpleNamespace(url=url)])
    reply = anyio.run(api.one_token, 60)
    assert (reply.status, reply.is_aborted) == (status, False)
    assert len(set(prompts)) == len(prompts) >= len(replies)
