"""`python -m bench.bugs.confirm RELEASE RUN... [-- SERVE OPTIONS]`: is a finding a false alarm?

Each cause gets a standalone script, made of its bundle's likeliest requests and run against a
server with no other load and no probe. The script judges by its own code, not by our checks.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from msgspec.structs import replace

from bench.bugs import soaks
from bench.bugs.environments import RELEASES, environment, server
from chaos.core.findings import signature_of
from chaos.repro import script
from chaos.repro.case import Case, end_of
from chaos.store.bundle import Replays, read_bundle
from chaos.target.address import free_port

_START_LIMIT, _SCRIPT_LIMIT = 300, 120
_SUSPECT_SECONDS = 3
_HARMLESS = ("ok", "invited")


class Server:
    """Started again whenever a script has killed it."""

    def __init__(self, command, env, log):
        port = str(free_port())
        self.url, self.log = f"http://127.0.0.1:{port}", log
        self._command = [str(word).replace("{port}", port) for word in command]
        self._env, self._process = env, None

    def ensure_up(self):
        if self._process and self._is_healthy():
            return
        self.stop()
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=self._env, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + _START_LIMIT
        while not self._is_healthy():
            if self._process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server did not start. See {self.log}.")
            time.sleep(0.2)

    def stop(self):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _is_healthy(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        return False


def bundles_by_cause(folders):
    bundles = {}
    for folder in folders:
        for finding in json.loads((folder / "verdict.json").read_text())["findings"]:
            saved = [read_bundle(folder / finding["bundle"])] if finding["bundle"] else []
            bundles.setdefault(signature_of(finding["kind"], finding["detail"]), []).extend(saved)
    return bundles


def suspects(bundle):
    """The offender and its earlier turns. For a death or a traceback, what went wrong last."""
    if offenders := [request for request in bundle.flights if request.is_offender]:
        sessions = {request.session for request in offenders if not request.edge}
        return [request for request in bundle.flights if request.session in sessions] or offenders
    recent = [request for request in bundle.flights if end_of(request) > -_SUSPECT_SECONDS]
    wrong = [
        request
        for request in recent
        if request.symptom not in _HARMLESS and not request.socket_fault
    ]
    if bundle.is_lethal:
        return [request for request in wrong if request.edge] or wrong
    ended = [request for request in wrong if request.ended is not None]
    return [replace(request, started=0, ended=0) for request in ended or wrong]


def confirm(bundles, target, path):
    outcome = "no script"
    for bundle in bundles[:2]:
        sign, flights = script.sign_for(bundle), suspects(bundle)
        if sign in (None, script.BY_FINGERPRINT) or not flights:
            continue
        # A race may need a few rounds.
        rounds = None if sign.needs_log or bundle.is_lethal else Replays(tries=2, hits=1)
        small = replace(bundle, flights=Case(flights, []).squeezed().requests, replays=rounds)
        path.write_text(script.script_for(small, sign), errors="backslashreplace")
        target.ensure_up()
        command = [sys.executable, "-I", path, target.url, *[target.log] * sign.needs_log]
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(command, capture_output=True, timeout=_SCRIPT_LIMIT, check=False)
            path.with_suffix(".txt").write_bytes(done.stdout + done.stderr)
            if done.returncode == 1:
                return f"confirmed ({len(flights)} requests)"
        outcome = "NOT SHOWN"
    return outcome


def main():
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(prog="python -m bench.bugs.confirm", description=__doc__)
    parser.add_argument("release", choices=RELEASES)
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--only", default="", help="causes whose signature starts with this")
    parser.add_argument("--out", type=Path, default=Path("runs/confirm"), help="for the scripts")
    parser.add_argument("--envs", type=Path, default=Path("runs/envs"), help="for the releases")
    given = parser.parse_args(words[:cut])
    release, by_cause = RELEASES[given.release], bundles_by_cause(given.folders)
    given.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        python = stack.enter_context(environment(release, given.envs.absolute(), keep=False))
        wanted = soaks.Server(tuple(words[cut + 1 :]), release=release.version)
        target = Server(*server(wanted, python, os.environ), given.out / "server.log")
        stack.callback(target.stop)
        # Deaths last, since each costs a restart.
        causes = sorted(by_cause, key=lambda cause: (cause.startswith("engine_death"), cause))
        for number, cause in enumerate(causes, 1):
            if cause.startswith(given.only):
                path = given.out / f"{number:02}.py"
                print(f"{path.name} {cause}: {confirm(by_cause[cause], target, path)}", flush=True)


if __name__ == "__main__":
    main()
