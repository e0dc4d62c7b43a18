"""The user's command for every way that a run can end."""

import os
import subprocess
import sys
from pathlib import Path

from chaos.target.guardian import Guardian, RunCommand
from chaos.util.text import printable

TIME_LIMIT = 300


class ExitHook:
    def __init__(self) -> None:
        self._argv: list[str] = []
        self._guardian: Guardian | None = None

    def arm(self, argv: list[str]) -> None:
        """From here on it runs even if we are killed. Only the first command given counts."""
        if argv and not self._argv:
            self._argv, self._guardian = argv, Guardian()
            self._withdraw = self._guardian.entrust(RunCommand(argv, _variables("killed")))

    def run(self, verdict: str, status: int, folder: Path | None) -> None:
        """Its failure is told, and changes neither the verdict nor the exit status."""
        if self._guardian is None:
            return
        self._withdraw()
        self._guardian.close()
        env = os.environ | _variables(verdict, status, folder)
        try:
            subprocess.run(
                self._argv, env=env, stdin=subprocess.DEVNULL, timeout=TIME_LIMIT, check=True
            )
        except subprocess.CalledProcessError as error:
            _warn(f"exited with status {error.returncode}")
        except subprocess.TimeoutExpired:
            _warn(f"was stopped after {TIME_LIMIT} s")
        except OSError as error:
            _warn(f"could not start: {error.strerror}")


def _warn(what: str) -> None:
    print(printable(f"The exit command {what}."), file=sys.stderr)


def _variables(
    verdict: str, status: int | None = None, folder: Path | None = None
) -> dict[str, str]:
    return {
        "VLLM_CHAOS_VERDICT": verdict,
        "VLLM_CHAOS_EXIT_STATUS": "" if status is None else str(status),
        "VLLM_CHAOS_RUN": str(folder.absolute()) if folder else "",
    }
