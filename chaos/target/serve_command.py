"""Takes a command that starts vLLM apart."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import yaml

from chaos.util.errors import UsageError

_CLI_MODULE = "vllm.entrypoints.cli.main"
_SERVER_MODULE = "vllm.entrypoints.openai.api_server"
# vLLM takes any unambiguous start of an option.
_MAY_SET_A_POLICY = re.compile(r"--(conf|scheduling[-_]p|scheduler[-_]c)")


def split_serve(command: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """What starts vLLM, and the model and options that follow. None for any other command."""
    words = list(command)
    for place, word in enumerate(words):
        if word == _SERVER_MODULE:
            return words[: place + 1], words[place + 1 :]
        is_cli = word == _CLI_MODULE or PurePath(word).name == "vllm"
        if is_cli and words[place + 1 : place + 2] == ["serve"]:
            return words[: place + 2], words[place + 2 :]
    return None


def may_schedule_by_priority(command: Sequence[str]) -> bool:
    """Only a plain `vllm serve` shows all of its options."""
    parts = split_serve(command)
    return parts is None or any(map(_MAY_SET_A_POLICY.match, parts[1]))


def serve_with(python: str, serve_args: Sequence[str]) -> list[str]:
    """`vllm serve`, in that Python."""
    return [python, "-m", _CLI_MODULE, "serve", *serve_args]


def given_options(serve_args: Sequence[str]) -> dict[str, str]:
    """Long options by name, with the word after each, including those in a `--config` file."""
    given = {}
    for arg, following in zip(serve_args, [*serve_args[1:], ""], strict=False):
        if arg.startswith("--"):
            name, equals, value = arg[2:].partition("=")
            given[name.replace("_", "-")] = value if equals else following
    return (_config_options(given["config"]) if "config" in given else {}) | given


def with_defaults(serve_args: Sequence[str], defaults: Mapping[str, Sequence[str]]) -> list[str]:
    """Adds each option, named without dashes, that the user has neither given nor negated."""
    args, given = list(serve_args), given_options(serve_args)
    for name, values in defaults.items():
        if name not in given and f"no-{name}" not in given:
            args += [f"--{name}", *values]
    return args


def _config_options(path: str) -> dict[str, str]:
    try:
        with Path(path).open("rb") as file:
            config = yaml.safe_load(file)
    except OSError as error:
        raise UsageError(f"Can't read --config {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"--config {path} is not valid YAML: {error}") from None
    except RecursionError:
        raise UsageError(f"--config {path} is nested too deeply.") from None
    if not isinstance(config, dict):
        raise UsageError(f"--config {path} must hold options as `name: value`.")
    return {
        str(name).replace("_", "-"): "" if isinstance(value, dict | list) else str(value)
        for name, value in config.items()
    }


def python_of(starter: Sequence[str], path: str | None) -> list[str] | None:
    """The words that run the Python in which `starter`, from `split_serve`, runs vLLM."""
    if "-m" in starter[1:] and PurePath(starter[0]).name.startswith("python"):
        return list(starter[: starter.index("-m")])
    script = shutil.which(starter[0], path=path) if len(starter) == 2 else None
    if script is None:
        return None
    try:
        with Path(script).open("rb") as file:
            first_line = os.fsdecode(file.readline(4096))
        if first_line.startswith("#!") and "python" in first_line:
            return shlex.split(first_line[2:])
    except (OSError, ValueError):
        return None
    # Installers write a shell preamble when the interpreter's path is long or has a space.
    neighbour = Path(script).resolve().with_name("python")
    return [str(neighbour)] if neighbour.exists() else None


def model_in(serve_args: Sequence[str]) -> str | None:
    is_first = serve_args and not serve_args[0].startswith("-")
    return serve_args[0] if is_first else given_options(serve_args).get("model")


def loading_plugin(env: Mapping[str, str], site: Path, plugin: str) -> dict[str, str]:
    """The variables to change in `env`, so that vLLM loads the plugin that lies in `site`."""
    changed = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), env.get("PYTHONPATH")]))}
    if "VLLM_PLUGINS" in env:  # When set, it lists the only plugins that load.
        changed["VLLM_PLUGINS"] = ",".join(filter(None, [env["VLLM_PLUGINS"], plugin]))
    return changed
