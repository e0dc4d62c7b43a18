from types import SimpleNamespace

import anyio
import pytest

from chaos.monitors import logged_gauges


def line(second, running):
    return (
        f"INFO 12-25 10:00:{second:02} metrics.py:406] Avg prompt throughput: 0.0 tokens/s, "
        f"Avg generation throughput: 90.5 tokens/s, Running: {running} reqs, Swapped: 0 reqs\n"
    ).encode()


def proof(later, monkeypatch, first=b"", answer_takes=60, tokens=4096):
    """The server logs the `later` numbers of running requests, each when the last has been read."""
    monkeypatch.setattr(logged_gauges, "_BEFORE_THE_DROP", 0.01)
    monkeypatch.setattr(logged_gauges, "_TIME_TO_ABORT", 0)
    log, lines = SimpleNamespace(tail=first), [line(n, count) for n, count in enumerate(later, 1)]

    async def log_a_line(condition, *_, **__):
        log.tail += lines.pop(0) + b"INFO: other\n" if lines else b""
        return condition()

    async def long_answer(*_, **__):
        if answer_takes:
            await anyio.sleep(answer_takes)

    monkeypatch.setattr(logged_gauges, "until", log_a_line)
    api = SimpleNamespace(long_answer=long_answer)
    point = anyio.run(logged_gauges.drop_and_read_the_log, api, log, "stream", tokens)
    return point and point.state


@pytest.mark.parametrize(
    ("later", "state"),
    [([1, 1], "busy"), ([0], "idle"), ([1, 0], "idle"), ([1], None), ([], None)],
)
def test_two_lines_after_the_drop_prove_that_it_runs_on(monkeypatch, later, state):
    assert proof(later, monkeypatch, first=line(0, 9)) == state


def test_a_log_without_gauges_or_an_answer_that_ended_proves_nothing(monkeypatch):
    assert proof([1, 1], monkeypatch, first=b"another server\n") is None
    assert proof([1, 1], monkeypatch, first=line(0, 9), answer_takes=0) is None


def test_idleness_proves_nothing_once_the_whole_answer_could_have_been_made(monkeypatch):
    assert proof([1, 0], monkeypatch, first=line(0, 9), tokens=1000) is None
