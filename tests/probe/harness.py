import os
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

import httpx

from chaos.faults import FAULTS, FaultContext
from chaos.scenario import FaultChoice
from chaos.target.api import ServerApi
from chaos.target.probe import Probe, probe_environment
from chaos.target.server import Server
from chaos.wire import Endpoint
from tests.harness import ROOT

WORKER_BASE = """
import os, sys, types

class WorkerWrapperBase:
    def init_device(self):
        device = None
        if name := os.environ.get("TOY_DEVICE"):
            import torch
            device = torch.device(name)
        if os.environ.get("TOY_RAY"):  # With a GPU that holds 1,234 bytes.
            Stub = types.SimpleNamespace
            self.vllm_config, device = Stub(parallel_config=Stub(use_ray=True)), Stub(type="cuda")
            sys.modules["torch"] = Stub(cuda=Stub(memory_reserved=lambda _: 1234))
        self.worker = types.SimpleNamespace(device=device)

    def execute_model(self, scheduler_output):
        pass
"""


def fault(name, lasts=None, **options):
    return FAULTS[name](FaultChoice(name, lasts=lasts, options=options))


@dataclass
class Toy:
    url: str
    probe: Probe
    log: Path

    def get(self, path, timeout=20):
        return httpx.get(self.url + path, trust_env=False, verify=False, timeout=timeout)

    @property
    def state(self):
        return self.get("/state").json()

    def reach(self, api=None, record=lambda _: None):
        return FaultContext(Server(), api, None, Random(1), (self.probe,), record)

    @asynccontextmanager
    async def struck_by(self, striker):
        """Gives the events that the fault recorded, and heals it afterwards."""
        api, events = ServerApi(Endpoint(self.url), 10, {}), []
        api.model = "toy"
        reach = self.reach(api, events.append)
        try:
            await striker.inject(reach)
            yield events
        finally:
            await striker.heal(reach)
            await api.close()


@contextmanager
def toy_server(*defects, mode=0o700, **variables):
    # Not under pytest's folders, whose names can be too long for a socket.
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        home = Path(name)
        (package := home / "vllm/v1/worker").mkdir(parents=True)
        (home / "vllm/__init__.py").touch()
        (package / "worker_base.py").write_text(WORKER_BASE)
        (directory := home / "probe").mkdir()
        directory.chmod(mode)
        env = {**os.environ, "PYTHONPATH": os.pathsep.join([name, str(ROOT)])}
        env |= probe_environment(directory, env) | variables
        argv = [sys.executable, "-m", "tests.probe.toy", str(listener.fileno()), *defects]
        with (home / "log").open("wb") as log:
            process = subprocess.Popen(argv, env=env, stderr=log, pass_fds=[listener.fileno()])
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            toy = Toy(url, Probe(directory, is_expected=True), home / "log")
            assert toy.get("/state", timeout=60).status_code == 200
            yield toy
        finally:
            process.kill()
            process.wait()
