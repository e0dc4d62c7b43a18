"""What the verdict says of the KV cache and of GPU memory."""

import pytest

from chaos.evaluate.cache_use import CacheUse
from chaos.events import ResourceSample, ResourceUsage
from chaos.monitors.metrics import parse_metrics
from tests.checks.story import Story


def sample(at, preemptions, *shares):
    lines = [f'vllm:kv_cache_usage_perc{{engine="{n}"}} {share}' for n, share in enumerate(shares)]
    return parse_metrics(
        "\n".join([*lines, f"vllm:num_preemptions_total {preemptions}"]).encode(), at
    )


def test_the_fullest_engine_counts_and_earlier_preemptions_do_not():
    assert Story().end().kv_cache is None
    story = Story().tell(
        sample(101, 50, 0.1, 0.2), sample(111, 57, 0.8, 0.7), sample(121, 57, 0, 0)
    )
    assert story.end().kv_cache == CacheUse(0.8, 7)


@pytest.mark.parametrize(("used", "is_skipped"), [(None, True), (0, True), (2**30, False)])
def test_gpu_memory_that_cannot_be_read_is_a_stated_skip(used, is_skipped):
    story = Story().tell(ResourceSample(101, {"engine": ResourceUsage(gpu_memory=used)}))
    assert ("gpu-memory" in [skip.name for skip in story.end().skipped]) == is_skipped
