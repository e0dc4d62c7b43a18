"""Our options on Locust's command line."""

from argparse import Namespace
from typing import Any

import msgspec
from locust.argument_parser import LocustArgumentParser

from chaos.options import DEFAULT_URL, HELP, Options

_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Options)}
_NUMBERS: dict[Any, type] = {int | None: int, float | None: float}
# Whoever reaches the web UI could otherwise name files to run or read, and processes to signal.
_IN_WEB_UI = ("seed", "workloads", "model", "stall_timeout", "strict")


def add_arguments(parser: LocustArgumentParser) -> None:
    group = parser.add_argument_group("vllm-chaos options")
    for name, text in HELP.items():
        how: dict[str, Any] = {"help": text, "include_in_web_ui": name in _IN_WEB_UI}
        if _FIELDS[name] is bool:
            how["action"] = "store_true"
        elif _FIELDS[name] == list[str]:
            how |= {"action": "append", "default": []}
        else:
            how["type"] = _NUMBERS.get(_FIELDS[name], str)
        group.add_argument(f"--{name.replace('_', '-')}", **how)
    parser.set_defaults(host=DEFAULT_URL, web_host="127.0.0.1")


def options_from(parsed: Namespace, url: str | None, mix: dict[str, float]) -> Options:
    """Raises msgspec.ValidationError for text in a number field of the web UI."""
    given = {name: getattr(parsed, name) for name in HELP}
    given |= {
        "url": url or DEFAULT_URL,
        "duration": f"{parsed.run_time}s" if parsed.run_time else None,
        "users": parsed.num_users or None,
        "locustfile_mix": mix,
        "from_locust": True,
    }
    # The web UI sends an untouched field as empty text.
    filled = {name: value for name, value in given.items() if value not in (None, "", "null")}
    return msgspec.convert(filled, Options, strict=False)
