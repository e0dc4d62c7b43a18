"""How a fill is sized from the server's cache and its limit on sequences."""

from random import Random

import pytest

from chaos.events import ServerSample
from chaos.monitors.resources import parse_cache_tokens
from chaos.wire import Profile
from chaos.workloads.pressure import Pressure


def fill_of(cache, context, **options):
    return Pressure(Profile("m", context), options).cache_fill(cache)


def requests_of(fill, slots):
    """With a gauge that never catches up."""
    sent = []
    while lengths := fill.next_lengths(0.0, sum(map(sum, sent)), slots - len(sent)):
        sent.append(lengths)
    return sent


@pytest.mark.parametrize("slots", [4, 24])
@pytest.mark.parametrize(
    ("cache", "context"), [(1024, 1024), (32_768, 8192), (2**21, 8192), (2**21, 131_072)]
)
def test_the_requests_fill_the_cache_and_each_fits_the_context(cache, context, slots):
    fill = fill_of(cache, context)
    sent = requests_of(fill, slots)
    lengths = [length for request in sent for length in request]
    assert 0.99 * cache <= sum(lengths) <= cache
    assert len(sent) <= slots
    assert len(lengths) < 1024
    body = fill.request(Random(0), [max(lengths)] * 2).body
    assert len(set(body["prompt"])) == 2
    assert len(body["prompt"][0].split()) + body["max_tokens"] < context


def test_what_others_hold_is_left_out():
    assert sum(fill_of(100_000, 8192).next_lengths(0.99, 0, 1)) == 1000


def test_the_users_options_hold():
    fill = fill_of(2**21, 131_072, longest_prompt=4096)
    assert not fill.fit_to(16)
    assert max(map(max, requests_of(fill, 24))) == 4096
    assert fill_of(2**21, 8192, fill_cache=False) is None


def test_a_server_that_runs_few_sequences_gets_longer_ones_if_they_can_fill_it():
    fill = fill_of(2**21, 131_072)
    assert fill.fit_to(32)
    assert sum(map(len, requests_of(fill, 24))) <= 32
    assert not fill_of(2**21, 131_072).fit_to(8)
    assert not fill_of(2**21, 8192).fit_to(128)


@pytest.mark.parametrize(
    ("gauges", "limit"),
    [
        (lambda s: (64, 30, 0.2 + s / 2000, 1000 * s), 64),
        (lambda s: (64, 0, 0.2, 1000 * s), None),
        (lambda s: (64, 30, 0.999, 1000 * s), None),
        (lambda s: (3, 30, 0.2 + s / 100, 10 * s), None),
        (lambda s: (64 + 8 * s, 30, 0.2, 1000 * s), None),
        (lambda s: (64, 30, 0.2, 1000), None),
    ],
    ids=["at its limit", "no queue", "cache full", "long prefill", "still admitting", "frozen"],
)
def test_the_sequence_limit_shows_as_a_queue_beside_free_room(gauges, limit):
    samples = [
        ServerSample(s, running, waiting, fullest_kv=used, generated_tokens=generated)
        for s, (running, waiting, used, generated) in enumerate(map(gauges, range(8)))
    ]
    assert fill_of(2**21, 8192).sequence_limit(samples, 200) == limit
    assert fill_of(2**21, 8192).sequence_limit(samples, 2) is None


@pytest.mark.parametrize(
    ("labels", "tokens"),
    [
        ('block_size="16",kv_cache_size_tokens="900",num_gpu_blocks="100"', 1800),
        ('block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="100"', 3200),
        ('block_size="16",mamba_block_size="8",num_gpu_blocks="None"', 0),
    ],
)
def test_the_cache_size_is_summed_over_engines(labels, tokens):
    lines = (f'vllm:cache_config_info{{{labels},engine="{n}"}} 1.0\n' for n in (0, 1))
    assert parse_cache_tokens("".join(lines).encode()) == tokens
