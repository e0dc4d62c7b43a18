"""Samples vLLM's own /metrics."""

import math
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import astuple

from chaos.events import SAME_START, EngineGauges, ServerSample
from chaos.monitors.liveness_state import LivenessState
from chaos.monitors.recorder import Recorder, next_tick
from chaos.state.stalls import shows_work
from chaos.target.api import ServerApi
from chaos.util import clock

# A balancer picks a replica for each scrape. Two would pass for one restart once in a million.
_CONFIRMATIONS = 20
_FIELDS = {
    b"vllm:num_requests_running": "running",
    b"vllm:num_requests_waiting": "waiting",
    b"vllm:kv_cache_usage_perc": "kv_usage",
    b"vllm:gpu_cache_usage_perc": "kv_usage",
    b"vllm:generation_tokens_total": "generated_tokens",
    b"vllm:prompt_tokens_total": "prompt_tokens",
    b"vllm:num_preemptions_total": "preemptions",
    b"vllm:spec_decode_num_draft_tokens_total": "draft_tokens",
    b"vllm:spec_decode_num_accepted_tokens_total": "accepted_tokens",
    b"vllm:request_success_total": "finished",
    b"vllm:corrupted_requests_total": "corrupted",
    b"process_start_time_seconds": "started",
}
# A general parser would spend most of its time on the histograms, which we do not read.
_SAMPLE = re.compile(rb"^(%b)(\{.*\})? (\S+)" % b"|".join(_FIELDS), re.MULTILINE)
_ENGINE = re.compile(rb'[{,]engine="(\d{1,5})"')
_INTERVAL, _PATIENCE = 1.0, 5.0


class RestartDetector:
    """Notices from /metrics alone that someone else has restarted the server."""

    def __init__(self, sample: Callable[[], Awaitable[ServerSample | None]]) -> None:
        self._sample = sample
        self._last: ServerSample | None = None
        self._has_replicas = False

    def forget(self) -> None:
        """After an outage that is already known."""
        self._last = None

    async def last_seen_before_restart(self, sample: ServerSample) -> float | None:
        """When the old process was last seen, if this sample is from its successor."""
        last, self._last = self._last, sample
        if self._has_replicas or not (last and last.started and sample.started):
            return None
        if abs(sample.started - last.started) < SAME_START:
            return None
        self._has_replicas = sample.started < last.started
        for _ in range(_CONFIRMATIONS):
            again = await self._sample()
            if again and again.started and abs(again.started - sample.started) >= SAME_START:
                self._has_replicas = True
        return None if self._has_replicas else last.at


def parse_metrics(text: bytes, at: float) -> ServerSample:
    """Sums each figure over engines. Of two names for one figure, the larger sum stands."""
    sums: dict[bytes, float] = {}
    engines: dict[str, EngineGauges] = {}
    fullest = None
    for name, labels, spelled in _SAMPLE.findall(text):
        try:
            value = float(spelled)
        except ValueError:
            continue
        if math.isfinite(value):
            sums[name] = sums.get(name, 0) + value
            if _FIELDS[name] == "kv_usage":
                fullest = max(value, fullest or 0.0)
            if _FIELDS[name] in EngineGauges.__struct_fields__ and (rank := _ENGINE.search(labels)):
                setattr(engines.setdefault(rank[1].decode(), EngineGauges()), _FIELDS[name], value)
    fields: dict[str, Any] = {
        _FIELDS[name]: sums[name] for name in sorted(sums, key=sums.__getitem__)
    }
    return ServerSample(
        at, **fields, fullest_kv=fullest, engines=engines if len(engines) > 1 else {}
    )


async def sample_metrics(api: ServerApi) -> ServerSample | None:
    reply = await api.get("/metrics", timeout=_PATIENCE)
    return parse_metrics(reply.body, clock.now()) if reply.ok else None


async def watch_metrics(api: ServerApi, recorder: Recorder, liveness: LivenessState) -> None:
    history, restarts = recorder.history, RestartDetector(partial(sample_metrics, api))
    lifetime = history.lifetime
    while True:
        if history.lifetime != lifetime:
            lifetime = history.lifetime
            restarts.forget()
        if history.is_serving:
            reply = await api.get("/metrics", timeout=_PATIENCE)
            sample, before = parse_metrics(reply.body, clock.now()), recorder.state.sample
            if reply.ok and sample.running is not None:
                recorder.note_source("metrics", True)
                seen_at = await restarts.last_seen_before_restart(sample)
                if seen_at and not history.sources.sees("process") and history.lifetime == lifetime:
                    recorder.sign("exit", "/metrics shows that it was restarted.", seen_at)
                if before and shows_work(before, sample):
                    liveness.engine_worked_at = sample.at
                # An idle server would otherwise fill the journal with copies.
                if not before or sample.waiting or astuple(sample)[1:] != astuple(before)[1:]:
                    recorder.record(sample)
            # Not for a server that is going down: that is news for the liveness monitor.
            elif reply.status and reply.status < 502 and history.is_serving:
                why = "it shows no vLLM gauges" if reply.ok else f"HTTP {reply.status}"
                recorder.note_source("metrics", False, f"/metrics: {why}.")
        await next_tick(_INTERVAL)
