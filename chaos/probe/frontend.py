"""The probe in an API server: what it measures there, and the orders that it takes."""

from __future__ import annotations

import asyncio
import inspect
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from threading import Event
from typing import Any

from .exceptions import exception_maker
from .listener import Orders
from .terms import MARK
from .victim import Victim

_TICK = 0.1
_LOOP_PATIENCE = 20.0
_LONGEST_TRACEBACK = 4000


class Frontend:
    def __init__(self, first_scope: dict[str, Any]) -> None:
        self.victims: dict[str, Victim] = {}
        self.orders: Orders = {
            "status": self._status,
            "expect": self._expect,
            "victim": self._victim,
            "cancel-request-task": self._cancel_request_task,
            "cancel-stream-task": self._cancel_stream_task,
            "raise-in-send": self._raise_in_send,
            "cancel-output-handler": self._cancel_output_handler,
            "block-loop": self._block_loop,
        }
        # Starlette will put the application into it.
        self._first_scope = first_scope
        self._loop = asyncio.get_running_loop()
        self._due, self._worst_lag = time.monotonic(), 0.0
        self._injected = self._unplanned = 0
        self._last_escape = ""

    def tick(self) -> None:
        now = time.monotonic()
        self._worst_lag, self._due = max(self._worst_lag, now - self._due), now + _TICK
        self._loop.call_later(_TICK, self.tick)

    def victim_in(self, scope: dict[str, Any]) -> Victim | None:
        marker = dict(scope["headers"]).get(b"x-request-id", b"")
        victim = self.victims.get(marker.decode("latin-1"))
        return victim if victim and not victim.has_arrived else None

    def note_escape(self, injected: bool) -> None:
        if injected:
            self._injected += 1
        else:
            self._unplanned += 1
            self._last_escape = traceback.format_exc()[-_LONGEST_TRACEBACK:]

    def _status(self, _: ExitStack) -> dict[str, Any]:
        """The lag is the worst since the last status; the counts are since the start."""
        lag, self._worst_lag = max(self._worst_lag, time.monotonic() - self._due), 0.0
        return {
            "tasks": len(asyncio.all_tasks(self._loop)),
            "lag": lag,
            "injected": self._injected,
            "unplanned": self._unplanned,
            "last_escape": self._last_escape,
        }

    def _expect(self, undo: ExitStack, marker: str) -> None:
        """The request with this X-Request-Id will be a victim."""
        self.victims[marker] = Victim()
        undo.callback(lambda: asyncio.run_coroutine_threadsafe(self._abort(marker), self._loop))
        undo.callback(self.victims.pop, marker, None)

    def _victim(self, _: ExitStack, marker: str) -> dict[str, bool]:
        victim = self.victims[marker]
        return self._in_loop(  # type: ignore[no-any-return]
            lambda: {
                "arrived": victim.has_arrived,
                "streaming": victim.is_streaming,
                "struck": victim.is_struck,
                "ended": victim.has_ended,
                "held": bool(self._engine_requests(marker)),
            }
        )

    def _cancel_request_task(self, _: ExitStack, marker: str) -> None:
        self._in_loop(self.victims[marker].cancel_request_task)

    def _cancel_stream_task(self, _: ExitStack, marker: str) -> None:
        self._in_loop(self.victims[marker].cancel_stream_task)

    def _raise_in_send(self, _: ExitStack, marker: str, exception: str) -> None:
        self.victims[marker].raise_in_send(exception_maker([exception], ""))

    def _cancel_output_handler(self, _: ExitStack) -> None:
        task = getattr(self._engine, "output_handler", None)
        if task is None or not self._in_loop(lambda: task.cancel(MARK)):
            raise LookupError("This server's engine client has no running output handler.")

    def _block_loop(self, undo: ExitStack, seconds: float) -> None:
        released, blocked = Event(), Event()
        undo.callback(released.set)

        def block() -> None:
            blocked.set()
            released.wait(seconds)

        self._loop.call_soon_threadsafe(block)
        if not blocked.wait(_LOOP_PATIENCE):
            raise TimeoutError("The event loop was blocked already.")

    @property
    def _engine(self) -> Any:
        return getattr(getattr(self._first_scope.get("app"), "state", None), "engine_client", None)

    def _engine_requests(self, marker: str) -> list[str]:
        states = getattr(getattr(self._engine, "output_processor", None), "request_states", ())
        return [request_id for request_id in states if marker in request_id]

    async def _abort(self, marker: str) -> None:
        """What vLLM failed to abort would otherwise be held against the rest of the run."""
        for request_id in self._engine_requests(marker):
            abort = self._engine.abort
            has_two_ids = "internal" in inspect.signature(abort).parameters
            await (abort(request_id, internal=True) if has_two_ids else abort(request_id))

    def _in_loop(self, act: Callable[[], Any]) -> Any:
        outcome: Future[Any] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(act())
                except Exception as error:
                    outcome.set_exception(error)

        self._loop.call_soon_threadsafe(run)
        try:
            return outcome.result(_LOOP_PATIENCE)
        finally:
            outcome.cancel()
