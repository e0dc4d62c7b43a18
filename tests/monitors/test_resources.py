import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import pytest

from chaos.events import ResourceUsage
from chaos.monitors.gpu import GpuReader
from chaos.monitors.resources import parse_prefix_cache_blocks, parse_process_metrics
from chaos.target.memory_limit import memory_room
from chaos.target.nvml import GpuShare, open_gpus
from chaos.target.processes import ProcessTree
from chaos.target.usage import measure

HOARDER = """
import os, socket, sys, threading
print(flush=True)
input()
kept = os.urandom(20_000_000), socket.socketpair(), os.open(os.devnull, os.O_RDONLY)
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""
METRICS = b"""# TYPE process_resident_memory_bytes gauge
process_resident_memory_bytes 1.2e+09
process_open_fds 40.0
process_max_fds 1024.0
process_start_time_seconds 1.79e+09
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_a_process_takes_is_measured():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOARDER], bufsize=0, **pipes) as child:
        child.stdout.readline()
        before = measure(ProcessTree(child.pid), {})[0]["api"]
        child.stdin.write(b"\n")
        child.stdout.readline()
        used, room = measure(ProcessTree(child.pid), {child.pid: GpuShare(7, 9)})
    after = used["api"]
    assert list(used) == ["api"]
    assert 19e6 < after.memory - before.memory < 24e6
    assert (after.descriptors - before.descriptors, after.sockets - before.sockets) == (3, 2)
    assert (before.threads, after.threads) == (1, 2)
    assert (before.gpu_memory, after.gpu_memory, room["api"].gpu_memory) == (None, 7, 9)
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert room["api"].descriptors == limit - after.descriptors


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/7/cgroup": "0::/pod/app\n",
            "sys/fs/cgroup/pod/app/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": "1000\n",
            "sys/fs/cgroup/pod/memory.current": "900\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 5\ninactive_file 20\nactive_file 30\n",
        },
        {
            "proc/7/cgroup": "5:pids:/a\n4:memory:/as/the/host/sees/it\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 9\ntotal_inactive_file 50\n",
        },
    ],
)
def test_the_tightest_cgroup_sets_the_room_and_file_cache_gives_way(tmp_path, files):
    assert memory_room(7, tmp_path) > 1e6
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_room(7, tmp_path) == 150


def fake_nvml(**changes):
    devices = [(50, {1: 10, 2: None}), (30, {1: 5, 3: 7})]
    functions = {
        "NVMLError": LookupError,
        "nvmlInit": os.getpid,
        "nvmlShutdown": os.getpid,
        "nvmlDeviceGetCount": devices.__len__,
        "nvmlDeviceGetHandleByIndex": devices.__getitem__,
        "nvmlDeviceGetMigMode": lambda _: [].pop(),
        "nvmlDeviceGetMemoryInfo": lambda device: SimpleNamespace(free=device[0]),
        "nvmlDeviceGetComputeRunningProcesses": lambda device: [
            SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in device[1].items()
        ],
    }
    return SimpleNamespace(**functions | changes)


@pytest.mark.parametrize(
    ("nvml", "pids", "expected"),
    [
        (fake_nvml(), {1, 3}, {1: (15, 30), 3: (7, 30)}),
        (None, {1}, "no-package"),
        (fake_nvml(nvmlInit=[].pop), {1}, "no-driver"),
        (fake_nvml(nvmlDeviceGetCount=lambda: 3), {1}, "refused"),
        (fake_nvml(), {2}, "refused"),
        (fake_nvml(), {9}, "other-pids"),
        (fake_nvml(nvmlDeviceGetMigMode=lambda _: [1, 1]), {1}, "mig"),
        (fake_nvml(nvmlDeviceGetMigMode=lambda gpu: [gpu[0] == 50, 0]), {3}, {3: (7, 30)}),
    ],
)
@pytest.mark.anyio
async def test_gpu_memory_by_process_or_why_not(monkeypatch, nvml, pids, expected):
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    with open_gpus() as gpus:
        assert await GpuReader(gpus, None).read(pids) == expected


def test_the_process_figures_of_metrics():
    sample = parse_process_metrics(METRICS, 1)
    assert sample.used == {"api": ResourceUsage(memory=1_200_000_000, descriptors=40)}
    assert (sample.room, sample.api_started) == (
        {"api": ResourceUsage(descriptors=984)},
        1_790_000_000,
    )


@pytest.mark.parametrize("text", [b"", METRICS * 2, METRICS.replace(b"1.2e+09", b"NaN")])
def test_metrics_that_do_not_describe_one_process_give_nothing(text):
    assert parse_process_metrics(text, 1) is None


def test_the_prefix_cache_is_summed_over_engines():
    line = b'vllm:cache_config_info{enable_prefix_caching="%b",engine="%d",num_gpu_blocks="900",'
    line += b'num_gpu_blocks_override="7"} 1.0\n'
    assert parse_prefix_cache_blocks(line % (b"True", 0) + line % (b"True", 1)) == 1800
    assert parse_prefix_cache_blocks(line % (b"False", 0)) == 0
    assert parse_prefix_cache_blocks(METRICS) is None
