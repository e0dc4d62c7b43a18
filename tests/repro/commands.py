"""Runs `replay`, `shrink` and their script as a user does."""

import json
import re
import subprocess
import sys

from tests.harness import CLI, started


def bundle_of(run, signature):
    (finding,) = [one for one in run.verdict["findings"] if one["signature"].startswith(signature)]
    return run.folder / finding["bundle"]


def command(cwd, *words, timeout=240, env=None):
    with started([*CLI, *words], cwd, env) as run:
        return run.finish(timeout)


def shrunk_flights(out):
    flights = json.loads((out / "bundle.json").read_text())["flights"]
    return [one | {"body": json.loads(one["body"])} for one in flights]


def restarts_of(run):
    return int(re.search(r"Shrunk to .* and (\d+) restart", run.output)[1])


def script_status(out, url):
    argv = [sys.executable, "-I", "-S", out / "repro.py", url]
    return subprocess.run(argv, capture_output=True, timeout=120, check=False).returncode
