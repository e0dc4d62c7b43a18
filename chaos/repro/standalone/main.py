"""A script's own course."""

from __future__ import annotations

import json
import pathlib
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

from chaos.repro.standalone.answers import whole
from chaos.repro.standalone.client import model_at, send, send_all
from chaos.repro.standalone.signs import Seen


def main(*arguments: Any, **options: Any) -> int:
    # Python exits 1 on an exception, which here would mean that the defect shows.
    try:
        return try_it(*arguments, **options)
    except Exception:
        traceback.print_exc()
        return 2


def try_it(
    sessions: list[list[dict[str, Any]]],
    recorded_model: str,
    shows: Callable[[Seen], bool],
    expected: str = "",
    rounds: int = 1,
    needs_log: bool = False,
    needs_answer: bool = False,
    plainest: dict[str, Any] | None = None,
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
        body = json.loads(request["body"])
        if body.get("model") == recorded_model:
            request["body"] = json.dumps({**body, "model": model})
    print(f"Expected: {shows.__doc__}")
    had_a_chance, metrics = False, send(url, {"path": "/metrics"}).data.decode(errors="replace")
    # A server that stores nothing answers the first request of such a session all the same.
    needs_store = (
        any(
            "previous_id" in session[-1]
            and json.loads(session[0]["body"]).get("store") is not False
            for session in sessions
        )
        and len(sessions) == 1
    )
    for _ in range(rounds):
        replies = send_all(url, sessions)
        for one in replies[-10:]:
            print(f"{one.request['path']}: {one.status}, {one.end}: {bytes(one.data[:300])!r}")
        time.sleep(2 * needs_log)
        news = log.read_bytes()[logged:].decode(errors="replace") if log else ""
        if shows(Seen(url, model, replies, news, expected, metrics, plainest or {})):
            print("The defect shows.")
            return 1
        taken = [one for one in replies if one.status not in (401, 403, 404, 429, 502, 503)]
        answered = whole(replies) if needs_answer else taken
        had_a_chance |= any("previous_id" in one.request or not needs_store for one in answered)
    print("It does not show." if had_a_chance else "No request was answered, so it can't tell.")
    return 0 if had_a_chance else 2
