"""The command and environment of a server that we launch."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import urlsplit

from chaos.core.options import Options
from chaos.events import Simulator
from chaos.target import address, emulator
from chaos.target.standin import adapter_caveat, standin_launch, standin_version
from chaos.target.vllm_python import find_python, require_vllm
from chaos.util.errors import UsageError


class Launch(NamedTuple):
    # Empty when we attach to a server.
    command: list[str]
    env: Mapping[str, str]
    caveat: str | None
    simulator: Simulator | None


def launch_for(options: Options, env: Mapping[str, str]) -> Launch:
    _require_one_server(options)
    command, caveat, simulator = list(options.server_command), None, None
    if name := options.simulator:
        if command and [PurePath(command[0]).name, *command[1:2]] != ["vllm", "serve"]:
            flag = "--vllm-python" if options.vllm_python else f"--{name}"
            raise UsageError(f"With {flag}, the command after -- must start with `vllm serve`.")
        arguments, python = command[2:], find_python(options.vllm_python)
        if not address.option_values(arguments, "--port"):
            arguments += _where_to_listen(options)
        if name == "emulator":
            version = require_vllm(python, name)
            command, env = emulator.emulator_launch(arguments, python=python, env=env)
            caveat = emulator.emulator_caveat(version)
        else:
            version = standin_version(python)
            command, env = standin_launch(arguments, python=python, env=env, version=version)
            caveat = adapter_caveat(version)
        simulator = Simulator(name, version, is_guessed=bool(caveat))
    if any("{port}" in word for word in command):
        port = str(address.free_port())
        command = [word.replace("{port}", port) for word in command]
    if command:  # So that a crash in native code leaves its Python frames in the log.
        env = {"PYTHONFAULTHANDLER": "1", **env}
    return Launch(command, env, caveat, simulator)


def _where_to_listen(options: Options) -> list[str]:
    """The arguments that put a simulator at the URL where the run will look for it."""
    if not options.url:
        return ["--port", "{port}"]
    url = address.base_url(options.direct_url or options.url)
    if address.is_local(url):
        parts = urlsplit(url)
        has_host = address.option_values(options.server_command, "--host")
        host = [] if has_host or parts.hostname == "localhost" else ["--host", str(parts.hostname)]
        return [*host, "--port", str(parts.port or (443 if parts.scheme == "https" else 80))]
    if not options.server_command:
        raise UsageError(
            f"vLLM would be launched on this host, but the load would go to {url}. "
            "Give a loopback URL, or leave out --standin, --emulator and --vllm-python."
        )
    # A gateway, and the user's own command says where vLLM is.
    return []


def has_random_weights(options: Options) -> bool:
    """As far as the server's command tells. The stand-in answers sensibly with no weights."""
    if options.emulator and emulator.has_random_weights(options.server_command[2:]):
        return True
    load_format = address.option_values(options.server_command, "--load-format")
    return load_format == ["dummy"] and not options.standin


def _require_one_server(options: Options) -> None:
    launches = options.server_command or options.simulator
    if not (launches or options.url):
        raise UsageError(
            "Name a server: --url URL to attach to one, `-- vllm serve MODEL ...` to launch one, "
            "or --standin or --emulator for real vLLM without a GPU."
        )
    if options.server_log and options.server_log_command:
        raise UsageError("Give --server-log or --server-log-command, not both.")
    if launches and (options.pid is not None or options.server_log or options.server_log_command):
        raise UsageError("--pid and --server-log are for --url. A launched server needs neither.")
