"""The Python that vLLM is installed for, which need not be ours."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from chaos.util.errors import UsageError

_PATIENCE = 30
_WITHOUT_VLLM = "`vllm-chaos mock` is a practice server that needs no vLLM."
_MARK = "vllm version:"
# It imports nothing of vLLM, which would take many seconds. A source tree has no metadata.
_ASK = f"""
import importlib.metadata as m, importlib.util as u
s = u.find_spec("vllm")
try: v = m.version("vllm")
except m.PackageNotFoundError: v = "dev"
print("\\n{_MARK}", v if s and s.origin else "")
"""


def find_python(named: str | None) -> str:
    """What --vllm-python names. Links are kept, since they decide the virtual environment."""
    if named is None:
        return sys.executable
    # Path would drop a leading `./`, and raise for `~nobody-here`.
    path = os.path.expanduser(named)  # noqa: PTH111
    found = shutil.which(Path(path, "bin/python") if Path(path).is_dir() else path)
    if not (named and found):
        raise UsageError(f"--vllm-python {named} is no program and no virtual environment.")
    return str(Path(found).absolute())


def require_vllm(python: str, user: str) -> str:
    """The version of that Python's vLLM. `user` is what needs it, such as "stand-in"."""
    try:
        version = vllm_version(python)
    except OSError as error:
        raise UsageError(f"The {user} can't run {python}: {error}. {_WITHOUT_VLLM}") from None
    if version is None and sys.platform != "linux":
        raise UsageError(
            f"The {user} needs vLLM, whose official wheel is for Linux only. {_WITHOUT_VLLM}"
        )
    if version is None:
        raise UsageError(
            f"The {user} needs vLLM, which is not installed for {python}. Install the `vllm` "
            "extra (`pip install '.[vllm]'` in a clone, about 9 GB), or name another Python with "
            f"--vllm-python. {_WITHOUT_VLLM}"
        )
    return version


def vllm_version(python: str) -> str | None:
    """None if it has no vLLM. Raises OSError if it does not answer as a Python would."""
    if python == sys.executable:
        spec = find_spec("vllm")
        installed = (found.version for found in metadata.distributions(name="vllm"))
        return next(installed, "dev") if spec and spec.origin else None
    try:
        said = subprocess.run(
            [python, "-c", _ASK],
            # As at the launch, or a checkout of vLLM in the current directory would answer.
            env=os.environ | {"PYTHONSAFEPATH": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
            check=False,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        raise OSError(f"it did not answer in {_PATIENCE} s") from None
    if f"\n{_MARK}" not in f"\n{said}" or _ASK in said:
        raise OSError("it is not Python 3.9 or later")
    return said.rpartition(_MARK)[2].strip()[:100] or None
