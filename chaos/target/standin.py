"""The command line and environment that run real vLLM with the stand-in worker."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaos.standin import families, releases
from chaos.standin.pacing import Pacing
from chaos.target.serve_command import given_options, model_in, serve_with, with_defaults
from chaos.target.simulator import plugin_environment
from chaos.target.vllm_python import require_vllm
from chaos.util.errors import UsageError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_HOME = Path(__file__).resolve().parent.parent / "standin"
_PLUGIN = "chaos_standin"
_OPTIONS = {"host": ["127.0.0.1"], "enforce-eager": []}
_FIT_THE_CACHE = {"max-model-len": ["auto"]}
_TEMPLATE = {"chat-template": [str(_HOME / "chat_template.jinja")]}
_TOOL_OPTIONS = {"enable-auto-tool-choice": [], "tool-call-parser": ["hermes"]}
# Where a release has two model runners, the stand-in takes the place of the one that GPUs get.
_VARIABLES = {"VLLM_USE_V2_MODEL_RUNNER": "1"}
_SUPPORTED = f"The stand-in has been run with {', '.join(releases.TRIED)}."


def standin_launch(
    serve_args: Sequence[str],
    *,
    python: str = sys.executable,
    env: Mapping[str, str] = os.environ,
    version: str = releases.NEWEST,
) -> tuple[list[str], dict[str, str]]:
    """The argv and whole environment for what follows `vllm serve`; a model, if any, is first."""
    args, given = list(serve_args), given_options(serve_args)
    model, reasoning_parser = model_in(args), given.get("reasoning-parser")
    family = None if model else families.family_for(given.get("tool-call-parser"), reasoning_parser)
    defaults = _OPTIONS | (_FIT_THE_CACHE if releases.fits_context_to_cache(version) else {})
    variables = {}
    if family:
        folder = str(_folder_of(family, env))
        args.insert(0, folder)
        defaults |= _family_options(family, reasons=bool(reasoning_parser))
        variables = {families.FAMILY_VARIABLE: family.name, families.FOLDER_VARIABLE: folder}
    elif model in (None, DEFAULT_MODEL):
        args[:0] = [] if model else [DEFAULT_MODEL]
        defaults |= _TEMPLATE | _TOOL_OPTIONS
    elif releases.can_refuse_media(version):
        defaults |= {"language-model-only": []}  # The stand-in has no encoder.
    args = with_defaults(args, defaults)
    variables[families.PARSER_VARIABLE] = given_options(args).get("tool-call-parser", "")
    return serve_with(python, args), standin_environment(env) | variables


def _folder_of(family: families.Family, env: Mapping[str, str]) -> Path:
    """vLLM's own Python writes it, on first use."""
    cache = Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "vllm-chaos" / "standin" / f"{family.name}-{families.FOLDER_VERSION}"


def _family_options(family: families.Family, *, reasons: bool) -> dict[str, list[str]]:
    options = _TOOL_OPTIONS | {"tool-call-parser": [family.tool_parsers[0]]}
    options["served-model-name"] = [f"standin-{family.name}"]
    if family is families.MISTRAL:
        options["tokenizer-mode"] = ["mistral"]
    # DeepSeek's parsers look for reasoning only where the template is told to open it.
    if family is families.DEEPSEEK and reasons:
        options["default-chat-template-kwargs"] = [json.dumps({"thinking": True})]
    return options


def standin_environment(env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`env`, changed so that any vLLM started in it, served or embedded, uses the stand-in."""
    try:
        Pacing.from_env(env)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return plugin_environment(env, _HOME / "site", _PLUGIN, _VARIABLES) | {"CHAOS_STANDIN": "1"}


def standin_version(python: str) -> str:
    """The version of that Python's vLLM. Raises UsageError if the stand-in can't run there."""
    version = require_vllm(python, "stand-in")
    if not releases.takes_plugins(version):
        raise UsageError(f"vLLM {version} has no platform plugins. {_SUPPORTED}")
    return version


def adapter_caveat(version: str) -> str | None:
    """What to tell the user of a release that the stand-in has not been run with."""
    if releases.is_known(version):
        return None
    return (
        f"vLLM {version} is new to the stand-in, which adapts to what it finds, so a failure in "
        f"the worker may be the stand-in's. {_SUPPORTED}"
    )
