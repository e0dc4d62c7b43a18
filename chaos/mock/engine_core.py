"""The child process that stands for EngineCore. It runs as a script, on the standard library.

It echoes one byte for each step. No token flows without that echo, so stopping or killing this
process has the effect that it has on vLLM.
"""

import os
import signal
import sys
from contextlib import suppress

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15


def main(title: str, outlive_parent: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(ImportError, AttributeError):  # Only Linux has prctl.
        import ctypes

        prctl = ctypes.CDLL(None).prctl
        prctl(PR_SET_NAME, title.encode())
        if not outlive_parent:
            # A stopped process would never see the end of its input.
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):
        while step := os.read(0, 1):
            os.write(0, step)
    if outlive_parent:
        signal.pause()


if __name__ == "__main__":
    main(sys.argv[1], "--outlive-parent" in sys.argv)
