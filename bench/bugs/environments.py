"""A virtual environment for each release, and the words that make a soak launch it."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.speed.rig import BenchError
from chaos.target.emulator import emulator_launch
from chaos.target.probe import SITE as PROBE_SITE
from chaos.target.standin import DEFAULT_MODEL, standin_environment, standin_launch, standin_version

# Today's pyairports is not the original upload, and the other downloads NCCL as it installs.
_LEFT_OUT = ("pyairports", "vllm-nccl-cu12")
_ROUTER = "vllm-router==0.1.17"


@dataclass(frozen=True)
class Release:
    version: str
    python: str = "3.11"
    # Its dependencies as they stood then, since it pins few of them.
    as_of: str | None = None
    has_old_engine: bool = False


RELEASES = {
    release.version: release
    for release in (
        Release("0.36.0"),
        Release("0.35.0"),
        Release("0.34.0"),
        Release("0.33.0"),
        Release("0.29.0"),
        Release("0.25.1"),
        Release("0.19.1", as_of="2026-04-25"),
        Release("0.10.2", as_of="2025-09-20"),
        Release("0.5.4", "3.10", "2024-08-10", has_old_engine=True),
        Release("0.4.2", "3.10", "2024-05-10", has_old_engine=True),
    )
}


@contextmanager
def environment(release, folder, keep):
    """Its Python. One that is built here is removed afterwards, unless it is to be kept."""
    home = folder / release.version
    if release.version == standin_version(sys.executable):
        yield Path(sys.executable)
    elif _is_installed(release, home):
        yield home / "bin/python"
    else:
        try:
            _build(release, home)
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise
        try:
            yield home / "bin/python"
        finally:
            if not keep:
                shutil.rmtree(home)


def _is_installed(release, home):
    return any(home.glob(f"lib/python*/site-packages/vllm-{release.version}.dist-info/RECORD"))


def _build(release, home):
    print(f"Installing vLLM {release.version} in {home} (5 to 9 GB)", flush=True)
    _uv("venv", "--allow-existing", "--python", release.python, home)
    overrides = home / "overrides.txt"
    overrides.write_text("".join(f'{name}; sys_platform == "never"\n' for name in _LEFT_OUT))
    words = ["--python", home / "bin/python", "--override", overrides]
    # With a cache, removing the environment would free nothing.
    words += ["--no-cache", *(["--exclude-newer", release.as_of] if release.as_of else [])]
    packages = [f"vllm=={release.version}", "setuptools"]
    _uv("pip", "install", *words, *packages)


def _uv(*words):
    if subprocess.run([sys.executable, "-m", "uv", "--quiet", *words], check=False).returncode:
        raise BenchError("uv failed to make an environment, for the reason above.")


def with_router(folder):
    """Our environment, with vllm-router on its PATH."""
    if shutil.which("vllm-router"):
        return dict(os.environ)
    home = folder / "vllm-router"
    if not (home / "bin/vllm-router").exists():
        _uv("venv", "--allow-existing", "--python", sys.executable, home)
        _uv("pip", "install", "--python", home / "bin/python", _ROUTER)
    return os.environ | {"PATH": os.pathsep.join([os.environ["PATH"], str(home / "bin")])}


def target(wanted, python, env):
    """The last words of a soak that launches that server, and the soak's environment."""
    if not RELEASES[wanted.release].has_old_engine:
        words = [f"--{wanted.simulator}", "--vllm-python", python]
        return [*words, "--", "vllm", "serve", *wanted.options], env
    serve, env = server(wanted, python, env)
    return ["--", *serve], env


def server(wanted, python, env):
    """The command and environment that serve on `{port}`."""
    words = [*wanted.options, "--port", "{port}"]
    if wanted.simulator == "emulator":
        return emulator_launch(words, python=str(python), env=env)
    if not RELEASES[wanted.release].has_old_engine:
        return standin_launch(words, python=str(python), env=env, version=wanted.release)
    env = standin_environment(env)
    hooks = [Path(__file__).with_name("v0"), PROBE_SITE, env["PYTHONPATH"]]
    env["PYTHONPATH"] = os.pathsep.join(map(str, hooks))
    serve = [python, "-m", "vllm.entrypoints.openai.api_server", "--model", DEFAULT_MODEL]
    return [*serve, "--host", "127.0.0.1", "--disable-log-requests", *words], env
