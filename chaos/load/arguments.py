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

from chaos.core.options import DEFAULT_URL, TOKEN_VARIABLE, Option, Options, options_from, taken_by
from chaos.target.address import free_port
from chaos.util.errors import UsageError

_ROWS = taken_by("locust")
# Settled before Locust forks, so that two runs on one host share neither port nor worker.
_FLAGS = {word.partition("=")[0] for word in sys.argv}
_FORKS_ITS_WORKERS = "--processes" in _FLAGS and "--worker" not in _FLAGS
_PRIVATE_PORT, _PRIVATE_TOKEN = free_port() if _FORKS_ITS_WORKERS else 0, secrets.token_hex()


def add_arguments(parser: LocustArgumentParser) -> None:
    group = parser.add_argument_group("vllm-chaos options")
    for row in _ROWS:
        how: dict[str, Any] = {"action": "store_true"}
        if row.kind is not bool:
            # Form fields stay text, since Locust fails on a number field that was emptied.
            how = {"type": str if row.in_web_ui else row.kind, "metavar": row.metavar}
            how["action"] = "append" if row.is_repeatable else "store"
        action: Any = group.add_argument(row.flag, help=row.help, **how)
        action.include_in_web_ui = row.in_web_ui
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
        self._fixed = {row.name: getattr(parsed, row.name) for row in _ROWS if not row.in_web_ui}

    def options(self, url: str | None, mix: dict[str, float]) -> Options:
        """For the next run. Raises UsageError."""
        parsed = self._parsed
        given = self._fixed | {row.name: _from_form(row, parsed) for row in _ROWS if row.in_web_ui}
        given |= {
            "url": [url or DEFAULT_URL],
            "duration": f"{parsed.run_time}s" if parsed.run_time else None,
            "users": parsed.num_users or None,
            "locustfile_mix": mix,
            "from_locust": True,
        }
        if given["out"] and not parsed.headless:
            given["out"] = _next_folder(given["out"], given["resume"])
        try:
            options = options_from({name: value for name, value in given.items() if value != ""})
            msgspec.json.encode(options)
        except UnicodeError:
            raise UsageError("An option holds text that is not UTF-8.") from None
        return options


def _from_form(row: Option, parsed: Namespace) -> Any:
    value = getattr(parsed, row.name)
    try:
        # The web UI sends an untouched field as empty text.
        return row.kind(value) if value and isinstance(value, str) else value
    except ValueError:
        number = "whole number" if row.kind is int else "number"
        raise UsageError(f"{row.flag}: {value!r} is not a {number}.") from None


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
