"""Sends a script's requests, each at its time."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import struct
import threading
import time
import urllib.parse
from typing import Any

TIMEOUT = 30.0


class Reply:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.status = 0
        self.data = b""
        # One of: complete, left (by us), cut, timeout.
        self.end = "complete"


def send(url: str, request: dict[str, Any], key: str | None = None) -> Reply:
    parts, reply = urllib.parse.urlsplit(url), Reply(request)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc, timeout=request.get("timeout", TIMEOUT))
    body = request.get("body", "").encode()
    key = key or os.environ.get("VLLM_API_KEY") or os.environ.get("OPENAI_API_KEY")
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    headers.update({"Authorization": f"Bearer {key}"} if key else {}, **request.get("headers", {}))
    strike = request.get("strike", {})
    try:
        half = len(body) // 2 if strike.get("phase") == "upload" else len(body)
        path = parts.path.rstrip("/") + request["path"]
        connection.request("POST" if body else "GET", path, body[:half], headers)
        held = connection.sock
        if half < len(body) or "delay" in strike:
            time.sleep(strike.get("delay", 0))
            if disturb(held, strike, reply):
                return reply
            held.sendall(body[half:])
        with connection.getresponse() as response:
            reply.status = response.status
            while data := response.read1(65536):
                reply.data += data
                is_due = 0 < strike.get("token", 0) < reply.data.count(b"\n\n")
                if is_due or (strike.get("phase") == "tool-call" and b'"arguments"' in data):
                    if disturb(held, strike, reply):
                        break
                    strike = {}
    except (OSError, http.client.HTTPException) as error:
        reply.end = "timeout" if isinstance(error, socket.timeout) else "cut"
    finally:
        connection.close()
    return reply


def disturb(held: socket.socket, strike: dict[str, Any], reply: Reply) -> bool:
    """Pauses, or leaves. True if it has left."""
    if strike["act"] not in ("rst", "fin", "half-close"):
        time.sleep(strike.get("seconds", 0))
        return False
    with contextlib.suppress(OSError):
        if strike["act"] == "rst":
            held.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            held.shutdown(socket.SHUT_WR)
            time.sleep(0.1)
    reply.end = "left"
    return True


def send_all(url: str, sessions: list[list[dict[str, Any]]], key: str | None = None) -> list[Reply]:
    """Sessions run side by side, and the requests of one go in turn."""
    began = time.monotonic()
    replies: list[list[Reply]] = [[] for _ in sessions]

    def run(requests: list[dict[str, Any]], own: list[Reply]) -> None:
        for request in requests:
            time.sleep(max(0, began + request.get("at", 0) - time.monotonic()))
            own.append(send(url, request, key))

    threads = [threading.Thread(target=run, args=pair) for pair in zip(sessions, replies)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [reply for own in replies for reply in own]


def gives_a_token(url: str, model: str) -> bool:
    body = json.dumps({"model": model, "prompt": "Hi", "max_tokens": 1})
    # A refusal is a sign of life too.
    return 0 < send(url, {"path": "/v1/completions", "body": body}).status < 500


def model_at(url: str, recorded: str) -> str | None:
    """The recorded model if the server has it, and else its first. None if it does not answer."""
    try:
        names = [one["id"] for one in json.loads(send(url, {"path": "/v1/models"}).data)["data"]]
    except (ValueError, LookupError, TypeError):
        return None
    return recorded if recorded in names or not names else str(names[0])
