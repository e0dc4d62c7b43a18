"""Records tests/stored/format-N for the current format: `python -m tests.record_stored_run`.

The run has findings, a fault and a gap. Delete the folder to record a format that is not released.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from chaos.store.journal import FORMAT
from tests.harness import ROOT, clean_env, soak, soaking

OPTIONS = "--duration 8s --users 2 --seed 1 --workloads chat,completions"
FAULTS = "--faults disconnect-rst,kill-engine"
# By name, so that no path of the recording machine is stored.
MOCK = "vllm-chaos mock --port {port} --token-interval 20ms"
DEFECTS = "--defect no-done:9 --defect cancelled-error-logged:12"


def record(target):
    words = f"{OPTIONS} {FAULTS} --resume -- {MOCK} {DEFECTS}".split()
    env = clean_env()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        with soaking(Path(scratch), *words, env=env) as first:
            first.wait_for("Load on")
            first.process.terminate()
            first.finish()
        run = soak(Path(scratch), *words, env=env)
        assert run.status == 1, run.output
        shutil.copytree(run.folder / "bundles", target / "bundles")
        for name in ("journal.sqlite", "verdict.json"):
            shutil.copyfile(run.folder / name, target / name)


if __name__ == "__main__":
    folder = ROOT / f"tests/stored/format-{FORMAT}"
    if folder.exists():
        sys.exit(f"{folder} exists, and a released format is never recorded again.")
    record(folder)
