"""The engine's caches, which look like a leak while they fill. docs/leaks.md has the figures."""

from chaos.checks.growth.trend_words import amount
from chaos.checks.growth.trends import MB, Trend

# Several times the requests that fill vLLM's grammar cache, and what it then holds with slack.
_REQUESTS_PAST_A_FULL_CACHE, _GRAMMAR_CACHE = 50_000, 2000 * MB
# The default of --mm-processor-cache-gb, with slack. A real model's picture takes 0.6 MB or more.
_PICTURE_CACHE = 6000 * MB
# About twice what a cached block costs, for the slack of a table that doubles as it grows.
_BYTES_A_BLOCK = 300
# Where /metrics does not say: 4 million tokens in blocks of 16.
_ASSUMED_BLOCKS = 250_000


def why_undecided(trend: Trend) -> str | None:
    """If a cache could hold all of this growth."""
    growth = trend.per_hour * (trend.until - trend.since) / 3600
    is_filling = 0 < trend.picture_requests < _REQUESTS_PAST_A_FULL_CACHE
    if trend.figure == "memory" and is_filling and growth < _PICTURE_CACHE:
        return (
            "Only for the memory whose growth vLLM's cache of processed pictures could explain. "
            f"To tell, run on to {_REQUESTS_PAST_A_FULL_CACHE:,} requests with pictures, or "
            "without the workload images."
        )
    if (trend.figure, trend.role) != ("memory", "engine"):
        return None
    blocks = _ASSUMED_BLOCKS if trend.prefix_cache_blocks is None else trend.prefix_cache_blocks
    prefix_cache = blocks * _BYTES_A_BLOCK
    is_early = 0 < trend.grammar_requests < _REQUESTS_PAST_A_FULL_CACHE
    if is_early and growth < _GRAMMAR_CACHE + prefix_cache:
        return (
            "Only for the engine's memory, whose growth vLLM's cache of compiled grammars could "
            f"explain. To tell, run on to {_REQUESTS_PAST_A_FULL_CACHE:,} requests with tools or "
            "constraints, or with --workloads chat,completions,sampling."
        )
    if growth < prefix_cache:
        return (
            f"Only for the engine's memory, which grew by {amount(growth, 'bytes')}. The prefix "
            f"cache's index can take {amount(prefix_cache, 'bytes')} as it fills. To tell, run "
            "for longer."
        )
    return None
