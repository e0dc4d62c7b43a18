"""/metrics, in Prometheus's text format."""

import os
import time
from pathlib import Path

from chaos.mock.engine import Engine, Rank

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STARTED = time.time()
_FINISH_REASONS = ("stop", "length", "abort", "error", "repetition")


def exposition(engine: Engine) -> bytes:
    model = engine.options.model.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    labels, totals = f'engine="0",model_name="{model}"', engine.totals
    families: dict[str, dict[str, float]] = {}
    for number, rank in enumerate(engine.ranks):
        for name, value in _of_rank(engine, rank).items():
            families.setdefault(name, {})[f'engine="{number}",model_name="{model}"'] = value
    families |= {
        "vllm:num_preemptions_total": {labels: totals.preemptions},
        "vllm:corrupted_requests_total": {labels: totals.corrupted},
        "vllm:request_success_total": {
            f'engine="0",finished_reason="{reason}",model_name="{model}"': totals.finished[reason]
            for reason in _FINISH_REASONS
        },
    }
    if size := engine.options.kv_cache_tokens:
        families["vllm:cache_config_info"] = {f'engine="0",kv_cache_size_tokens="{size}"': 1}
    families |= {name: {"": value} for name, value in _process_gauges().items()}
    lines = []
    for name, samples in families.items():
        lines.append(f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}")
        for key, value in samples.items():
            lines.append(f"{name}{{{key}}} {float(value)}" if key else f"{name} {float(value)}")
    return "\n".join([*lines, ""]).encode(errors="replace")


def _of_rank(engine: Engine, rank: Rank) -> dict[str, float]:
    """A hung engine sends no figures, so it shows none of the requests that it got since."""
    running, waiting = (
        [job for job in jobs if job.rank is rank and not rank.is_hung]
        for jobs in (engine.running, engine.waiting)
    )
    return {
        "vllm:num_requests_running": sum(job.sequences for job in running),
        "vllm:num_requests_waiting": sum(job.sequences for job in waiting),
        "vllm:kv_cache_usage_perc": engine.kv_cache_usage(running),
        "vllm:generation_tokens_total": rank.generation_tokens,
        "vllm:prompt_tokens_total": rank.prompt_tokens,
    }


def _process_gauges() -> dict[str, float]:
    """Memory and descriptors come from /proc, and are left out without it, as in vLLM."""
    gauges = {"process_start_time_seconds": _STARTED}
    try:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        descriptors = sum(1 for _ in Path("/proc/self/fd").iterdir())
    except OSError:
        return gauges
    resident = pages * os.sysconf("SC_PAGE_SIZE")
    return gauges | {"process_resident_memory_bytes": resident, "process_open_fds": descriptors}
