"""Samples what the server holds: from its processes if they are in reach, or else /metrics."""

import re

import anyio
import psutil
from anyio import to_thread

from chaos.events import ResourceSample, ResourceUsage
from chaos.monitors.gpu import GpuReader
from chaos.monitors.recorder import Recorder
from chaos.target.api import ServerApi
from chaos.target.nvml import open_gpus
from chaos.target.probe import Probe
from chaos.target.processes import ProcessTree
from chaos.target.server import Server
from chaos.target.usage import measure
from chaos.util import clock

_FIGURE = re.compile(
    rb"^process_(resident_memory_bytes|open_fds|max_fds|start_time_seconds)(?:\{.*\})? "
    rb"(\d{1,20}(?:\.\d*)?(?:e\+?\d\d?)?)(?!\S)",
    re.MULTILINE,
)
_CACHE_CONFIG = re.compile(rb"^vllm:cache_config_info\{.*", re.MULTILINE)
_BLOCKS = re.compile(rb'[{,]num_gpu_blocks="(\d{1,12})"')
_SIZE = re.compile(rb'[{,](\w+)="(\d{1,12})"')
_PATIENCE, _SHORTEST_INTERVAL = 5.0, 0.05
_LARGEST_FIGURE = 2**62


def parse_process_metrics(text: bytes, at: float) -> ResourceSample | None:
    """None unless they describe exactly one process."""
    found = _FIGURE.findall(text)
    figures = {name: min(int(float(value)), _LARGEST_FIGURE) for name, value in found}
    if b"resident_memory_bytes" not in figures or len(figures) != len(found):
        return None
    used = ResourceUsage(
        memory=figures[b"resident_memory_bytes"], descriptors=figures.get(b"open_fds")
    )
    room = ResourceUsage()
    if used.descriptors is not None and b"max_fds" in figures:
        room.descriptors = max(0, figures[b"max_fds"] - used.descriptors)
    return ResourceSample(at, {"api": used}, {"api": room}, figures.get(b"start_time_seconds", 0))


def parse_prefix_cache_blocks(text: bytes) -> int | None:
    """Of all engines together. None if /metrics does not say."""
    sizes = [
        0 if b'enable_prefix_caching="False"' in line else int(found[1])
        for line in _CACHE_CONFIG.findall(text)
        if (found := _BLOCKS.search(line))
    ]
    return sum(sizes) if sizes else None


def parse_cache_tokens(text: bytes) -> int:
    """What the KV caches of all engines hold together. 0 if /metrics does not say."""
    total = 0
    for line in _CACHE_CONFIG.findall(text):
        sizes = {name: int(value) for name, value in _SIZE.findall(line)}
        # Older releases give only the blocks, which overstate a hybrid model's cache.
        blocks = sizes.get(b"num_gpu_blocks", 0) * sizes.get(b"block_size", 0)
        total += sizes.get(b"kv_cache_size_tokens", blocks)
    return total


async def watch_resources(
    server: Server, api: ServerApi, recorder: Recorder, probe: Probe | None = None
) -> None:
    history = recorder.history
    # A restarted server may have another cache size.
    blocks, blocks_of = None, None
    with open_gpus() as gpus:
        reader, reader_of = GpuReader(gpus, probe), history.lifetime
        while True:
            if history.is_serving:
                lifetime = history.lifetime
                if blocks_of != lifetime:
                    reply = await api.get("/metrics", timeout=_PATIENCE)
                    if reply.status:
                        blocks, blocks_of = parse_prefix_cache_blocks(reply.body), lifetime
                if reader_of != lifetime:
                    reader, reader_of = GpuReader(gpus, probe), lifetime
                sample = await _sample(server, api, reader)
                if sample and history.is_serving and history.lifetime == lifetime:
                    sample.prefix_cache_blocks = blocks
                    recorder.record(sample)
            await anyio.sleep(max(history.scenario.leaks.interval, _SHORTEST_INTERVAL))


async def _sample(server: Server, api: ServerApi, gpus: GpuReader) -> ResourceSample | None:
    if server.tree and not server.has_exited:
        return await _measure(server.tree.root.pid, gpus)
    reply = await api.get("/metrics", timeout=_PATIENCE)
    return parse_process_metrics(reply.body, clock.now()) if reply.ok else None


async def _measure(pid: int, gpus: GpuReader) -> ResourceSample | None:
    try:
        tree = ProcessTree(pid)  # The server's own tree is not to be shared with a thread.
    except psutil.Error:
        return None
    # In a thread, since /proc can block on a process in trouble.
    members = await to_thread.run_sync(tree.members, abandon_on_cancel=True)
    found = await gpus.read({process.pid for process in members})
    shares, gap = (found, None) if isinstance(found, dict) else ({}, found)
    used, room = await to_thread.run_sync(measure, tree, shares, members, abandon_on_cancel=True)
    return ResourceSample(clock.now(), used, room, gpu_gap=gap)
