import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos.triage import Triage
from chaos.triage.blocks import LONGEST_LINE
from chaos.triage.tracebacks import LONGEST_EXCERPT, LONGEST_MESSAGE
from tests.triage.logs import (
    ACCESS,
    CANCELLED,
    CAUSED,
    DEATH,
    KILLED,
    SIGTERM,
    engine_crash,
    handler_failure,
    logged,
    only,
    read,
    traceback,
    worker_failure,
)
from tests.triage.test_prefixes import LOG
from tests.triage.wrappings import wrap

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def live(*writes, until=12.0):
    """Feeds (time, text) pairs, flushing twice a second. Returns (time, incident) pairs."""
    triage, found = Triage(), []
    for tick in range(int(until * 2)):
        now = tick / 2
        data = "".join(text for time, text in writes if time == now).encode()
        found += [(now, incident) for incident in triage.feed(data, now) + triage.flush(now)]
    return found


@pytest.mark.parametrize(
    "wrappings", [(), ("crlf",), ("no-indentation",), ("progress-bar",), ("colour", "cri")]
)
@pytest.mark.parametrize("size", [1, 61, 1000])
def test_any_split_of_the_bytes_gives_the_same_incidents(wrappings, size):
    data, triage, found = wrap(LOG, *wrappings).encode(), Triage(), []
    for start in range(0, len(data), size):
        found += triage.feed(data[start : start + size], 0)
    assert sorted(found + triage.close(), key=lambda incident: incident.line) == read(data)


@SEEDED
@given(st.lists(st.sampled_from(LOG.encode().splitlines(True)) | st.binary(), max_size=60))
def test_no_garbage_hides_the_next_servers_death(pieces):
    triage = Triage()
    triage.feed(b"".join(pieces), 0)
    triage.server_restarted()
    (death,) = triage.feed(DEATH.encode(), 1) + triage.close()
    assert death.root_cause == only(DEATH).root_cause


def test_a_live_death_is_reported_once_soon_and_with_its_cause():
    ((when, death),) = live((1, KILLED), (2, engine_crash()), (7, handler_failure()))
    assert (death.at, death.root_cause.known) == (1, "cuda-illegal-access")
    assert when <= 4


def test_a_dead_server_that_never_goes_quiet_is_reported():
    ((when, death),) = live(*((tick / 2, handler_failure()) for tick in range(24)))
    assert (death.kind, when <= 6) == ("engine_death", True)


def test_a_cause_that_comes_too_late_is_still_reported():
    (_, death), (_, late) = live((0, KILLED), (8, engine_crash()))
    assert (death.root_cause, late.kind) == (None, "exception")
    assert late.root_cause.known == "cuda-illegal-access"


def test_a_worker_exception_is_reported_when_the_engine_outlives_it():
    assert [incident.kind for _, incident in live((0, worker_failure()))] == ["exception"]


def test_a_traceback_may_pause_in_a_buffer():
    text = traceback(CANCELLED)
    ((_, incident),) = live((0, text[:150]), (5, text[150:]))
    assert (incident.kind, incident.at) == ("cancelled_error", 0)


def test_a_live_stop_is_reported_once():
    found = live((0, SIGTERM), (6, handler_failure()))
    assert [incident.kind for _, incident in found] == ["orderly_stop"]


def test_a_death_counts_again_after_a_known_restart():
    triage = Triage()
    for now in (0, 1):
        (death,) = triage.feed(KILLED.encode(), now) + triage.server_restarted()
        assert death.at == now


def test_a_huge_line_is_cut():
    incident, death = read(traceback("ValueError: " + "x" * 3 * LONGEST_LINE) + KILLED)
    assert len(incident.root_cause.message) == LONGEST_MESSAGE
    assert death.kind == "engine_death"


def test_an_endless_traceback_keeps_both_ends():
    death = only(engine_crash(frames=("torch/a.py:f",) * 3000 + ("vllm/b.py:last",)))
    assert death.root_cause.frame == "vllm/b.py:12 in last"
    assert len(death.excerpt) <= LONGEST_EXCERPT


FLOODS = {
    "one line": lambda n: "x" * 20_000,
    "frames": lambda n: traceback("").partition("\n")[2] * 30,
    "chain": lambda n: traceback("OSError: " + "x" * 1000) + CAUSED,
    "processes": lambda n: logged(traceback("OSError: " + "x" * 1000), f"Worker pid={n}"),
    "containers": lambda n: f"replica-{n} | OSError: {'x' * 1000}\n",
    "workers": lambda n: worker_failure(f"Odd{n}Error: " + "x" * 1000) + ACCESS,
}


@pytest.mark.parametrize("flood", FLOODS)
def test_memory_stops_growing(flood):
    triage, sizes = Triage(), []
    tracemalloc.start()
    try:
        for start in (0, 150):
            for n in range(start, start + 150):
                triage.feed(FLOODS[flood](n).encode(), n)
            # This cache fills slowly, up to its own limit.
            triage._prefixes._remembered.clear()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150_000
