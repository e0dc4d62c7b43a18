import pickle
import subprocess
import sys
import threading

import pytest

from tests.harness import ROOT


class Driver:
    """Calls the functions of `inside.py` in a process that Locust may patch."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*args, **kwargs):
            watchdog = threading.Timer(60, self._process.kill)
            watchdog.start()
            try:
                pickle.dump((name, args, kwargs), self._process.stdin)
                self._process.stdin.flush()
                failure, result = pickle.load(self._process.stdout)
            finally:
                watchdog.cancel()
            assert not failure, failure
            return result

        return call


@pytest.fixture(scope="session")
def driver():
    argv = [sys.executable, "-m", "tests.load.inside"]
    with subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Driver(process)
        process.kill()
