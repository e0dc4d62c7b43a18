"""/metrics, in Prometheus's text format."""

import os
import time
from pathlib import Path

from chaos.mock.engine import Engine

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STARTED = time.time()
_FINISH_REASONS = ("stop", "length", "abort", "error", "repetition")


def exposition(engine: Engine) -> bytes:
    model = engine.options.model.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    labels, totals = f'engine="0",model_name="{model}"', engine.totals
    families: dict[str, dict[str, float]] = {
        "vllm:num_requests_running": {labels: engine.running_sequences},
        "vllm:num_requests_waiting": {labels: engine.waiting_sequences},
        "vllm:kv_cache_usage_perc": {labels: engine.kv_cache_usage()},
        "vllm:generation_tokens_total": {labels: totals.generation_tokens},
        "vllm:prompt_tokens_total": {labels: totals.prompt_tokens},
        "vllm:num_preemptions_total": {labels: 0},
        "vllm:corrupted_requests_total": {labels: totals.corrupted},
        "vllm:request_success_total": {
            f'engine="0",finished_reason="{reason}",model_name="{model}"': totals.finished[reason]
            for reason in _FINISH_REASONS
        },
    }
    families |= {name: {"": value} for name, value in _process_gauges().items()}
    lines = []
    for name, samples in families.items():
        lines.append(f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}")
        for key, value in samples.items():
            lines.append(f"{name}{{{key}}} {float(value)}" if key else f"{name} {float(value)}")
    return "\n".join([*lines, ""]).encode(errors="replace")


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
