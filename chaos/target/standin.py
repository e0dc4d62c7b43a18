"""The command line and environment that run real vLLM with the stand-in worker."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaos.errors import UsageError
from chaos.standin import releases
from chaos.standin.pacing import Pacing
from chaos.target.serve_command import serve_with
from chaos.target.vllm_python import vllm_version

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_HOME = Path(__file__).resolve().parent.parent / "standin"
_PLUGIN = "chaos_standin"
_OPTIONS = {"host": ["127.0.0.1"], "enforce-eager": []}
# The releases that the oldest adapter serves have no such value.
_FIT_THE_CACHE = {"max-model-len": ["auto"]}
_TOOL_OPTIONS = {
    "chat-template": [str(_HOME / "chat_template.jinja")],
    "enable-auto-tool-choice": [],
    "tool-call-parser": ["hermes"],
}
_VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Keeps `python -m` from importing a folder named vllm in the current directory.
    "PYTHONSAFEPATH": "1",
    # Where a release has two model runners, the stand-in takes the place of the one that GPUs get.
    "VLLM_USE_V2_MODEL_RUNNER": "1",
}
_WITHOUT_VLLM = "`vllm-chaos mock` is a practice server that needs no vLLM."
_SUPPORTED = f"The stand-in supports {', '.join(releases.ADAPTERS)}."


def standin_launch(
    serve_args: Sequence[str],
    *,
    python: str = sys.executable,
    env: Mapping[str, str] = os.environ,
    version: str = releases.NEWEST,
) -> tuple[list[str], dict[str, str]]:
    """The argv and whole environment for what follows `vllm serve`; a model, if any, is first."""
    args = list(serve_args)
    given = _given_options(args)
    model = args[0] if args and not args[0].startswith("-") else given.get("model")
    if model is None:
        model = DEFAULT_MODEL
        args.insert(0, model)
    defaults = _OPTIONS | ({} if releases.nearest(version) == "0.10.2" else _FIT_THE_CACHE)
    defaults |= _TOOL_OPTIONS if model == DEFAULT_MODEL else {}
    for name, values in defaults.items():
        if name not in given and f"no-{name}" not in given:
            args += [f"--{name}", *values]
    return serve_with(python, args), standin_environment(env)


def standin_environment(env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`env`, changed so that any vLLM started in it, served or embedded, uses the stand-in."""
    try:
        Pacing.from_env(env)
    except ValueError as error:
        raise UsageError(str(error)) from None
    full = {**_VARIABLES, **env, "CHAOS_STANDIN": "1"}
    full["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_HOME / "site"), env.get("PYTHONPATH")]))
    if "VLLM_PLUGINS" in env:  # When set, it lists the only plugins that load.
        full["VLLM_PLUGINS"] = ",".join(filter(None, [env["VLLM_PLUGINS"], _PLUGIN]))
    full.pop("VLLM_TARGET_DEVICE", None)  # "cpu" would outrank any platform plugin.
    return full


def standin_version(python: str) -> str:
    """The version of that Python's vLLM. Raises UsageError if the stand-in can't run there."""
    try:
        version = vllm_version(python)
    except OSError as error:
        raise UsageError(f"The stand-in can't run {python}: {error}. {_WITHOUT_VLLM}") from None
    if version is None and sys.platform != "linux":
        raise UsageError(
            f"The stand-in needs vLLM, whose official wheel is for Linux only. {_WITHOUT_VLLM}"
        )
    if version is None:
        raise UsageError(
            f"The stand-in needs vLLM, which is not installed for {python}. Install the `vllm` "
            "extra (`pip install '.[vllm]'` in a clone, about 9 GB), or name another Python with "
            f"--vllm-python. {_WITHOUT_VLLM}"
        )
    if not releases.takes_plugins(version):
        raise UsageError(f"vLLM {version} has no platform plugins. {_SUPPORTED}")
    return version


def adapter_caveat(version: str) -> str | None:
    """What to tell the user of a release that the stand-in has not been run with."""
    if releases.is_known(version):
        return None
    return (
        f"vLLM {version} has no adapter of its own and gets that of {releases.nearest(version)}, "
        f"so a failure in the worker may be the stand-in's. {_SUPPORTED}"
    )


def _given_options(args: Sequence[str]) -> dict[str, str]:
    """Long options by name, with the word after each, including those in a `--config` file."""
    given = {}
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        if arg.startswith("--"):
            name, equals, value = arg[2:].partition("=")
            given[name.replace("_", "-")] = value if equals else following
    if "config" not in given:
        return given
    try:
        config = Path(given["config"]).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"Can't read --config {given['config']}: {error.strerror}.") from None
    entries = re.findall(r"""^["']?([\w-]+)["']?:[ \t]*["']?([^\s"']*)""", config, re.MULTILINE)
    return {name.replace("_", "-"): value for name, value in entries} | given
