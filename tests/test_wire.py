import pytest

from chaos import wire
from chaos.core.options import Options
from chaos.scenario import Duration
from tests.load.peer import plan_for

ATTEMPT = wire.Attempt("1-0-0-0", "chat", "chat", 1.0, 2.0, 3.0, "cut", detail="a\nb\u2028é")


@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_messages_survive_any_split(size):
    to_controller = [wire.Begin(Options(seed=0)), wire.Batch(1.0, [ATTEMPT]), wire.StopAsked()]
    extra = {"a": 1, "b": {"c": [False, None, 0.5, "é"]}}
    to_load = [
        plan_for("http://localhost", extra_body=extra),
        wire.Pace(1, None, 0.5),
        wire.NotStarted("a\nb"),
    ]
    for inbox, sent in ((wire.controller_inbox(), to_controller), (wire.load_inbox(), to_load)):
        data = b"".join(map(wire.encode, sent))
        received = [m for at in range(0, len(data), size) for m in inbox.feed(data[at : at + size])]
        assert received == sent
    assert isinstance(received[0].timeouts.stall, Duration)
