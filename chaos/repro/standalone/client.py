"""Sends a script's requests, each at its time."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import struct
import threading
import time
import urllib.parse
import zlib
from typing import Any

TIMEOUT = 120.0
LARGEST_REPLY = 64 * 1024 * 1024
# The most of an error's body that is waited for.
ERROR_BYTES, ERROR_SECONDS = 64 * 1024, 5.0


class ReceivedReply:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.status = 0
        self.data = bytearray()
        # One of: complete, left (by us), cut, timeout.
        self.end = "complete"


def connect(parts: urllib.parse.SplitResult, timeout: float) -> http.client.HTTPConnection:
    if parts.scheme != "https":
        return http.client.HTTPConnection(parts.netloc, timeout=timeout)
    context = ssl.create_default_context()
    if os.environ.get("REPRO_INSECURE"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)


def send(url: str, request: dict[str, Any]) -> ReceivedReply:
    parts, reply = urllib.parse.urlsplit(url), ReceivedReply(request)
    timeout = request.get("timeout", TIMEOUT)
    connection = connect(parts, timeout)
    body = b"" if request.get("method") == "GET" else request.get("body", "").encode()
    key = os.environ.get("VLLM_API_KEY") or os.environ.get("OPENAI_API_KEY")
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    headers.update({"Authorization": f"Bearer {key}"} if key else {})
    headers.update(json.loads(os.environ.get("REPRO_HEADERS", "{}")), **request.get("headers", {}))
    socket_fault = request.get("socket_fault", {})
    try:
        half = len(body) // 2 if socket_fault.get("phase") == "upload" else len(body)
        path = parts.path.rstrip("/") + request["path"]
        connection.request("POST" if body else "GET", path, body[:half], headers)
        held = connection.sock
        if half < len(body) or "delay" in socket_fault:
            time.sleep(socket_fault.get("delay", 0))
            if disturb(held, socket_fault, reply):
                return reply
            held.sendall(body[half:])
        with connection.getresponse() as response:
            reply.status, progress = response.status, time.monotonic()
            # A proxy may compress unasked. 47 takes a gzip or a zlib header.
            is_compressed = response.getheader("Content-Encoding") in ("gzip", "deflate")
            inflate = zlib.decompressobj(47).decompress if is_compressed else bytes
            answered = progress
            while data := response.read1(65536):
                data = inflate(data)
                reply.data += data
                # A comment is not progress.
                if any(line and not line.startswith(b":") for line in data.splitlines()):
                    progress = time.monotonic()
                if time.monotonic() > progress + timeout or len(reply.data) > LARGEST_REPLY:
                    reply.end = "timeout"
                    break
                is_long = len(reply.data) > ERROR_BYTES or progress > answered + ERROR_SECONDS
                if reply.status != 200 and is_long:
                    break
                is_due = 0 < socket_fault.get("token", 0) < reply.data.count(b"\ndata:") + 1
                in_call = re.search(rb'"arguments"|"tool_use"', data)
                if is_due or (socket_fault.get("phase") == "tool-call" and in_call):
                    if disturb(held, socket_fault, reply):
                        break
                    socket_fault, progress = {}, time.monotonic()
    except (OSError, http.client.HTTPException, zlib.error) as error:
        reply.end = "timeout" if isinstance(error, socket.timeout) else "cut"
    finally:
        connection.close()
    return reply


def disturb(held: socket.socket, socket_fault: dict[str, Any], reply: ReceivedReply) -> bool:
    """Pauses, or leaves. True if it has left."""
    if socket_fault["act"] not in ("rst", "fin", "half-close"):
        time.sleep(socket_fault.get("seconds", 0))
        return False
    with contextlib.suppress(OSError):
        if socket_fault["act"] == "rst":
            held.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            held.shutdown(socket.SHUT_WR)
            time.sleep(0.1)
    reply.end = "left"
    return True


def first_value(reply: ReceivedReply, name: str) -> str:
    """Of the Response that a reply is, or that its stream begins with."""
    text = bytes(reply.data) if reply.status == 200 else b""
    event = re.search(rb"^data:(.*)", text, re.M)
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        document = json.loads(event[1] if event else text)
        value = document.get("response", document)[name]
        return str(value) if re.fullmatch(r"[\w=-]+", value, re.ASCII) else ""
    return ""


def send_until_done(url: str, request: dict[str, Any]) -> ReceivedReply:
    """A fetch is repeated while its Response runs in the background."""
    deadline = time.monotonic() + request.get("timeout", TIMEOUT)
    reply = send(url, request)
    is_polled = request.get("method") == "GET" and not json.loads(request["body"]).get("stream")
    while is_polled and first_value(reply, "status") in ("queued", "in_progress"):
        if time.monotonic() > deadline:
            reply.end = "timeout"
            break
        time.sleep(0.1)
        reply = send(url, request)
    return reply


def send_all(url: str, sessions: list[list[dict[str, Any]]]) -> list[ReceivedReply]:
    """Sessions run side by side, and the requests of one go in turn."""
    began = time.monotonic()
    replies: list[list[ReceivedReply]] = [[] for _ in sessions]

    def run(requests: list[dict[str, Any]], own: list[ReceivedReply]) -> None:
        latest_id = ""
        for request in requests:
            time.sleep(max(0, began + request.get("at", 0) - time.monotonic()))
            old_id = request.get("previous_id")
            if old_id and not latest_id:
                continue
            names = ("path", "body", "previous_id") if old_id else ()
            request = {**request, **{n: request[n].replace(old_id, latest_id) for n in names}}
            own.append(send_until_done(url, request))
            latest_id = first_value(own[-1], "id") or latest_id

    threads = [threading.Thread(target=run, args=p, daemon=True) for p in zip(sessions, replies)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [reply for own in replies for reply in own]


def gives_a_token(url: str, model: str, plainest: dict[str, Any]) -> bool:
    for path, fields in plainest.items():
        body = json.dumps({"model": model, **fields})
        status = send(url, {"path": path, "body": body, "timeout": 30}).status
        # A gateway may pass on only one of them. Any other refusal is a sign of life too.
        if status not in (404, 405):
            return 0 < status < 500
    return True


def model_at(url: str, recorded: str) -> str | None:
    """The recorded model if the server has it, and else its first. None if it does not answer."""
    try:
        names = [one["id"] for one in json.loads(send(url, {"path": "/v1/models"}).data)["data"]]
    except (ValueError, LookupError, TypeError):
        return None
    return recorded if recorded in names or not names else str(names[0])
