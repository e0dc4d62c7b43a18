"""Our options on Locust's command line and in its web form."""

import os
import secrets
import sys
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from locust.argument_parser import LocustArgumentParser

from chaos.errors import UsageError
from chaos.options import DEFAULT_URL, HELP, PER_SERVER, TOKEN_VARIABLE, Options, options_from
from chaos.target.address import free_port

_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Options)}
_NUMBERS: dict[Any, type] = {int | None: int, float | None: float}
# Whoever reaches the web UI could otherwise name files to run or read, and processes to signal.
_IN_WEB_UI = ("seed", "workloads", "model", "stall_timeout", "strict")
# Settled before Locust forks, so that two runs on one host share neither port nor worker.
_FLAGS = {word.partition("=")[0] for word in sys.argv}
_FORKS_ITS_WORKERS = "--processes" in _FLAGS and "--worker" not in _FLAGS
_PRIVATE_PORT, _PRIVATE_TOKEN = free_port() if _FORKS_ITS_WORKERS else 0, secrets.token_hex()


def add_arguments(parser: LocustArgumentParser) -> None:
    group = parser.add_argument_group("vllm-chaos options")
    for name, text in HELP.items():
        how: dict[str, Any] = {"help": text}
        if _FIELDS[name] is bool:
            how["action"] = "store_true"
        elif name in PER_SERVER:
            how |= {"action": "append", "type": _NUMBERS.get(_FIELDS[name], str)}
        elif _FIELDS[name] == list[str]:
            how |= {"action": "append", "default": []}
        elif name not in _IN_WEB_UI:
            # Form fields stay text, since Locust fails on a number field that was emptied.
            how["type"] = _NUMBERS.get(_FIELDS[name], str)
        action: Any = group.add_argument(f"--{name.replace('_', '-')}", **how)
        action.include_in_web_ui = name in _IN_WEB_UI
    parser.set_defaults(host=DEFAULT_URL, web_host="127.0.0.1", master_bind_host="127.0.0.1")
    if _FORKS_ITS_WORKERS:
        parser.set_defaults(master_bind_port=_PRIVATE_PORT, master_port=_PRIVATE_PORT)


def worker_token() -> str:
    """What a worker must show to the master that the `locust` command runs."""
    return os.environ.get(TOKEN_VARIABLE) or (_PRIVATE_TOKEN if _FORKS_ITS_WORKERS else "")


class Arguments:
    def __init__(self, parsed: Namespace) -> None:
        self._parsed = parsed
        # Locust lets a request set any option, including those that its form does not show.
        self._fixed = {name: getattr(parsed, name) for name in HELP if name not in _IN_WEB_UI}

    def options(self, url: str | None, mix: dict[str, float]) -> Options:
        """For the next run. Raises UsageError."""
        parsed = self._parsed
        given = self._fixed | {name: getattr(parsed, name) for name in _IN_WEB_UI}
        given |= {
            "url": [url or DEFAULT_URL],
            "duration": f"{parsed.run_time}s" if parsed.run_time else None,
            "users": parsed.num_users or None,
            "locustfile_mix": mix,
            "from_locust": True,
        }
        if given["out"] and not parsed.headless:
            given["out"] = _next_folder(given["out"], given["resume"])
        # The web UI sends an untouched field as empty text.
        filled = {name: value for name, value in given.items() if value not in (None, "")}
        if "seed" in filled:
            filled["seed"] = _whole_number(filled["seed"])
        try:
            options = options_from(filled)
            msgspec.json.encode(options)
        except UnicodeError:
            raise UsageError("An option holds text that is not UTF-8.") from None
        return options


def _whole_number(seed: str) -> int:
    try:
        return int(seed)
    except ValueError:
        raise UsageError(f"--seed: {seed!r} is not a whole number.") from None


def _next_folder(out: str, resume: bool) -> str:
    """Each Start in the web UI is a run of its own: DIR, then DIR-2 and so on."""
    folder = Path(out).absolute()
    names = (out if number == 1 else f"{folder}-{number}" for number in count(1))
    # A run that was killed has a journal and no verdict.
    mark = "verdict.json" if resume else "journal.sqlite"
    try:
        return next(name for name in names if not Path(name, mark).exists())
    except OSError as error:
        raise UsageError(f"Can't use {out} for the run: {error.strerror}.") from None
