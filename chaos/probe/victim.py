"""The one request that a task fault strikes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from .terms import MARK


class Victim:
    def __init__(self) -> None:
        self.has_arrived = self.has_ended = self.is_struck = False
        self.is_streaming = False
        self._task: asyncio.Task[Any] | None = None
        self._sender: asyncio.Task[Any] | None = None
        self._make_error: Callable[[], BaseException] | None = None

    async def serve(self, app: Any, scope: dict[str, Any], receive: Any, send: Any) -> None:
        async def send_or_raise(message: dict[str, Any]) -> None:
            if self._make_error:
                self.is_struck = True
                raise self._make_error()
            if message.get("more_body"):
                self.is_streaming, self._sender = True, asyncio.current_task()
            await send(message)

        self.has_arrived, self._task = True, asyncio.current_task()
        try:
            await app(scope, receive, send_or_raise)
        finally:
            # A task that we kept would keep alive what vLLM frees by reference counting.
            self.has_ended, self._task, self._sender = True, None, None

    def cancel_request_task(self) -> None:
        self._cancel(self._task)

    def cancel_stream_task(self) -> None:
        if self._task and self._sender in (None, self._task):
            raise LookupError("This server streams from the request's own task.")
        self._cancel(self._sender)

    def raise_in_send(self, make_error: Callable[[], BaseException]) -> None:
        self._make_error = make_error

    def _cancel(self, task: asyncio.Task[Any] | None) -> None:
        if task is None or not task.cancel(MARK):
            raise LookupError("The request had already ended.")
        self.is_struck = True
