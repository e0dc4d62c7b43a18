"""Server health, from the tester's watchers and from vLLM's own metrics."""

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source.board import board, several
from dashboards.source.panels import Panels, graph, latency, states
from dashboards.source.promql import ours, rate, summed, vllm

_BY_ROLE = "{{role}}, replica {{replica}}"


def build() -> Dashboard:
    servers = several("server", "vLLM instance", "vllm:num_requests_running", "instance")
    rows = {
        "Engine": _engine(),
        "Latency in vLLM": _latency(),
        "Resources": _resources(),
        "GPU": _gpu(),
    }
    return board("health", "server health", "The server's engine and resources.", rows, servers)


def _engine() -> Panels:
    queue = {name: summed(vllm(f"num_requests_{name}")) for name in ("running", "waiting")}
    # The second name is that of older releases.
    kv_usage = f"{vllm('kv_cache_usage_perc')} or {vllm('gpu_cache_usage_perc')}"
    tokens = {kind: rate(vllm(f"{kind}_tokens_total")) for kind in ("prompt", "generation")}
    hits, queries = (rate(vllm(f"prefix_cache_{name}_total")) for name in ("hits", "queries"))
    return [
        graph("Requests in the engine", "Everyone's, over all engines.", queue),
        graph(
            "KV cache usage",
            "In the fullest engine. It should return to zero when the load does.",
            {"{{instance}}": f"max by (instance) ({kv_usage})"},
            "percentunit",
        ),
        graph("Tokens", "Read and generated, a second.", tokens, "cps"),
        graph(
            "Finished requests",
            "By finish reason. A dropped connection may not count as an abort.",
            {"{{finished_reason}}": rate(vllm("request_success_total"), "finished_reason")},
            "reqps",
        ),
        graph(
            "Preemptions",
            "Requests put back in the queue for lack of KV cache.",
            {"preemptions": rate(vllm("num_preemptions_total"))},
            "cps",
        ),
        graph(
            "Prefix cache hits",
            "The share of prompt tokens that were found in the cache.",
            {"hit rate": f"{hits} / ({queries} > 0)"},
            "percentunit",
        ),
    ]


def _latency() -> Panels:
    histograms = {
        "Queue time": ("From arrival to the first step.", "request_queue_time"),
        "First token": ("Without the network and any gateway.", "time_to_first_token"),
        "Between tokens": ("Without the network and any gateway.", "inter_token_latency"),
        "Whole request": ("From arrival to the last token.", "e2e_request_latency"),
    }
    return [
        latency(title, about, vllm(f"{name}_seconds_bucket")).span(6)
        for title, (about, name) in histograms.items()
    ]


def _by_role(title: str, about: str, name: str, unit: str = "short") -> timeseries.Panel:
    return graph(title, about, {_BY_ROLE: summed(ours(f"server_{name}"), "role, replica")}, unit)


def _resources() -> Panels:
    reach = "Needs a launched server, or --pid."
    either = "Without a launched server or --pid, only the API server's, from /metrics."
    return [
        _by_role("Memory", either, "memory_bytes", "decbytes"),
        _by_role("File descriptors", either, "file_descriptors"),
        _by_role("Sockets", reach, "sockets"),
        _by_role("Threads", reach, "threads"),
        graph(
            "asyncio tasks",
            "Live tasks in the API servers. Needs the probe.",
            {"replica {{replica}}": summed(ours("server_tasks"), "replica")},
        ),
        graph(
            "Event-loop lag",
            "The worst recent lag in an API server. Needs the probe.",
            {"replica {{replica}}": summed(ours("server_loop_lag_seconds"), "replica")},
            "s",
        ),
        states(
            "Steady growth",
            "The leak check's view of the present server lifetime, in any role.",
            {"{{figure}}": f"max by (figure) ({ours('server_growing')})"},
            {0: ("None", "green"), 1: ("Growing", "red")},
        )
        .no_value("Too little data")
        .span(24),
    ]


def _gpu() -> Panels:
    return [
        _by_role(
            "GPU memory",
            "Of the server's processes. Needs the `gpu` extra, and a launched server or --pid.",
            "gpu_memory_bytes",
            "decbytes",
        ).span(12),
        graph(
            "GPU utilisation",
            "Of every GPU that NVIDIA's DCGM exporter reports to this Prometheus.",
            {"{{instance}} GPU {{gpu}}": "max by (instance, gpu) (DCGM_FI_DEV_GPU_UTIL)"},
            "percent",
        ).span(12),
    ]
