"""The command line and environment that run vLLM's GPU model runner on a CPU."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaos.emulator.names import DEFAULT_MODEL, SHRINK_OPTION, TINY_MODELS
from chaos.target.serve_command import given_options, model_in, serve_with, with_defaults
from chaos.target.simulator import plugin_environment

_SITE = Path(__file__).resolve().parent.parent / "emulator" / "site"
_PLUGIN = "chaos_emulator"
_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OPENBLAS_NUM_THREADS": "1",
    # For NixlConnector.
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": "lo",
}
_FIXED_VARIABLES = {
    "CHAOS_EMULATOR": "1",
    "CHAOS_STANDIN": "0",
    # Unless this is set and empty, vLLM turns Triton off when it finds no GPU.
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_TRITON_FORCE_FIRST_CONFIG": "1",
    # Its kernels are compiled for GPUs. Such models then run with ordinary attention.
    "VLLM_MLA_DISABLE": "1",
}
_TRIED = ("0.28", "0.33", "0.34", "0.35", "0.36")


def emulator_launch(
    serve_args: Sequence[str], *, python: str = sys.executable, env: Mapping[str, str] = os.environ
) -> tuple[list[str], dict[str, str]]:
    """The argv and whole environment for what follows `vllm serve`; a model, if any, is first."""
    args = _model_first(serve_args)
    if model_in(args) is None:
        args.insert(0, DEFAULT_MODEL)
    args = with_defaults(args, {"host": ["127.0.0.1"]})
    return serve_with(python, args), emulator_environment(env)


def emulator_environment(env: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`env`, changed so that any vLLM started in it, served or embedded, uses the emulator."""
    return plugin_environment(env, _SITE, _PLUGIN, _VARIABLES) | _FIXED_VARIABLES


def has_random_weights(serve_args: Sequence[str]) -> bool:
    """Whether the answers are noise, as they are from a built-in or shrunk model."""
    model = model_in(_model_first(serve_args)) or DEFAULT_MODEL
    given = given_options(serve_args)
    return model in TINY_MODELS or SHRINK_OPTION in given or given.get("load-format") == "dummy"


def emulator_caveat(version: str) -> str | None:
    """What to tell the user of a release that the emulator has not been run with."""
    if ".".join(version.split(".")[:2]) in _TRIED:
        return None
    return (
        f"The emulator has not been run with vLLM {version}, so a failure in the worker may be "
        f"the emulator's. It supports {', '.join(_TRIED)}."
    )


def _model_first(args: Sequence[str]) -> list[str]:
    """People write our flag before the model too."""
    return sorted(args, key=lambda word: word == f"--{SHRINK_OPTION}")
