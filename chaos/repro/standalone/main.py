"""A script's own course."""

from __future__ import annotations

import json
import pathlib
import sys
import time
from collections.abc import Callable
from typing import Any

from chaos.repro.standalone.client import model_at, send_all
from chaos.repro.standalone.signs import Seen


def main(
    sessions: list[list[dict[str, Any]]],
    recorded_model: str,
    shows: Callable[[Seen], bool],
    expected: str = "",
    needs_log: bool = False,
) -> int:
    if len(sys.argv) != 2 + needs_log or not sys.argv[1].startswith("http"):
        print(f"Usage: python {sys.argv[0]} URL{' SERVER_LOG' * needs_log}")
        return 2
    url = sys.argv[1].rstrip("/").removesuffix("/v1")
    log = pathlib.Path(sys.argv[2]) if needs_log else None
    if log and not log.is_file():
        print(f"{log} is not a file.")
        return 2
    model, logged = model_at(url, recorded_model), log.stat().st_size if log else 0
    if model is None:
        print(f"No server answers at {url}, or it wants a key in VLLM_API_KEY.")
        return 2
    for request in (request for session in sessions for request in session):
        request["body"] = json.dumps({**json.loads(request["body"]), "model": model})
    replies = send_all(url, sessions)
    for reply in replies[-10:]:
        print(f"{reply.request['path']}: status {reply.status}, {reply.end}: {reply.data[:300]!r}")
    time.sleep(2 * needs_log)
    news = log.read_bytes()[logged:].decode(errors="replace") if log else ""
    is_shown = shows(Seen(url, model, replies, news, expected))
    print(f"Expected: {shows.__doc__}\n{'The defect shows.' if is_shown else 'It does not show.'}")
    return int(is_shown)
