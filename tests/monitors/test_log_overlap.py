import anyio
import pytest

from chaos.events import ServerSample
from chaos.monitors.log_overlap import Overlaps, Printed
from chaos.monitors.metrics import RestartDetector


def lines(first, last, tag="INFO"):
    return b"".join(f"{tag} line {number} of the log\n".encode() for number in range(first, last))


def after(*printed):
    replays = Overlaps()
    for data in printed:
        stream = Printed()
        stream.add(data)
        replays.remember(stream)
    return replays


OLD, NEW = lines(0, 2000), lines(2000, 2010)
ERROR = b"error: unexpected EOF\n"


@pytest.mark.parametrize("repeated", [OLD, lines(900, 2000), lines(1990, 2000), b""])
@pytest.mark.parametrize(
    "printed", [[OLD], [OLD + ERROR], [OLD, *(b"no pod %d\n" % n for n in range(40))]]
)
def test_only_the_news_is_taken(printed, repeated):
    assert after(*printed).unseen(repeated + NEW) == NEW


def test_a_new_container_is_all_news():
    fresh = lines(0, 50, "OTHER")
    assert after(OLD).unseen(fresh) == fresh


def test_a_traceback_that_comes_again_is_news():
    traceback = lines(0, 400)
    assert after(traceback * 3).unseen(traceback * 4) == traceback


def test_a_replay_too_long_to_keep():
    assert after(OLD).unseen((OLD + NEW)[30_000:], skipped=30_000) == NEW


@pytest.mark.parametrize(
    ("starts", "seen_at"),
    [
        ([5] * 30, None),
        ([5, 5] + [90] * 30, 1),
        ([5, 5] + [90, 90, 90, 5] * 9, None),
        ([90] + [5] * 30, None),
    ],
    ids=["steady", "restart", "balancer", "older replica"],
)
def test_a_new_start_time_is_a_restart_unless_replicas_take_turns(starts, seen_at):
    samples = (ServerSample(at, started=started) for at, started in enumerate(starts))

    async def scrape():
        return next(samples, None)

    async def watch():
        detector = RestartDetector(scrape)
        return [at for sample in samples if (at := await detector.last_seen_before_restart(sample))]

    assert anyio.run(watch) == ([seen_at] if seen_at else [])
