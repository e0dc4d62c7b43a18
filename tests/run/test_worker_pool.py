import socket
from collections import Counter
from random import Random

import pytest

from chaos.config.shape import Level
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder
from chaos.run.load_channel import LoadChannel
from chaos.run.load_link import LoadLink
from chaos.run.worker_pool import WorkerPool, apportion
from chaos.wire import Batch, Crashed, Pace, WorkerList, load_inbox
from tests.checks.story import attempt


def pool_of(**users):
    pool = WorkerPool()
    for number, count in enumerate(users.values()):
        pool.take(Batch(0, users=count, open={"chat": count}, worker=number), 0)
    return pool


def test_each_workers_times_are_put_on_our_clock_however_late_its_batch():
    pool = WorkerPool()
    for worker, skew in ((0, -5000), (1, 86400)):
        pool.take(Batch(100 + skew, worker=worker), 100.001)
        late = Batch(110 + skew, [attempt(109 + skew)], last_progress=108 + skew, worker=worker)
        pool.take(late, 130)
        assert late.attempts[0].ended == pytest.approx(109, abs=0.01)
        assert late.last_progress == pytest.approx(108, abs=0.01)


def test_an_old_token_is_no_news_when_the_offset_drifts():
    pool, told = WorkerPool(), []
    for sent_at, delay, token_at in (10, 0, 9), (11, 0.1, 9), (12, 0.1, 9), (13, 0, 12):
        pool.take(batch := Batch(sent_at, last_progress=token_at), sent_at + delay)
        told.append(batch.last_progress)
    assert told == [9, 0, 0, 12]


def test_shares_add_up():
    rng = Random(1)
    for _ in range(200):
        sizes = {number: rng.randint(0, 9) for number in range(rng.randint(1, 6))} | {9: 1}
        total = rng.randint(0, sum(sizes.values()))
        parts = apportion(total, sizes)
        assert sum(parts.values()) == total
        assert all(parts[number] <= size for number, size in sizes.items())


def test_a_missing_workers_share_goes_to_the_others():
    pool = pool_of(a=6, b=2, c=2)
    assert pool.shares(Pace(1, 5, 10.0)) == {0: (3, 6), 1: (1, 2), 2: (1, 2)}
    assert not pool.update(WorkerList({0: "a", 1: "b"}, {2: "c"}, 10))
    assert pool.shares(Pace(1, 4, 8.0)) == {0: (3, 6), 1: (1, 2), 2: (0, None)}
    assert pool.shares(Pace(2, None)) == {0: (None, None), 1: (None, None), 2: (0, None)}


def test_the_requests_of_a_worker_that_is_gone_are_written_off_once():
    pool = pool_of(a=6, b=2)
    assert pool.update(WorkerList({0: "a"}, {}, 8)) == {"chat": 2}
    assert not pool.update(WorkerList({0: "a"}, {}, 8))
    assert pool.write_off() == {"chat": 6}


def test_a_silent_worker_loses_its_share_of_the_load():
    pool = pool_of(a=3, b=1)
    pool.update(WorkerList({0: "a", 1: "b"}, {}, 4))
    for is_loading in [True] * 9 + [False] * 5:
        pool.take(Batch(0, users=3, worker=0, cpu_seconds=0.5), 0)
        pool.tick(1, is_loading)
    effort = pool.take_effort()
    assert (effort.lost_seconds, effort.busiest, effort.cpu_seconds) == (8 / 4, 0.5, 7)


def test_replicas_together_ask_no_worker_for_more_users_than_it_has():
    rng = Random(2)
    for _ in range(100):
        workers, replicas = rng.randint(1, 6), rng.randint(2, 6)
        users = rng.randint(replicas, 20)
        sizes = {number: len(range(number, users, workers)) for number in range(workers)}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            channel = LoadChannel(ours, lambda event: None)
            for replica in range(replicas):
                link = LoadLink(channel, Recorder(replica=replica), LivenessState(), None, None)
                link.pool = pool_of(**{str(number): size for number, size in sizes.items()})
                link.set_pace(Level(users, None).share(replica, replicas).users)
            asked = Counter()
            for pace in load_inbox().feed(theirs.recv(1 << 16)):
                asked[pace.worker] += pace.users
        assert asked == Counter(sizes)


def test_a_late_worker_that_cannot_take_part_does_not_spoil_the_run():
    told = []
    with socket.socket() as unused:
        channel = LoadChannel(unused, told.append)
    channel.takers[0] = lambda message: None
    for message in (
        WorkerList({0: "a", 1: "b"}, {}, 4),
        Batch(0, worker=0),
        Crashed("awaited", worker=1),
        WorkerList({0: "a", 2: "c", 3: "d"}, {}, 4),
        Crashed("late", worker=2),
        Batch(0, worker=3),
        Crashed("at work", worker=3),
    ):
        channel._take(message)
    assert [one.error for one in told if hasattr(one, "error")] == ["awaited", "at work"]
