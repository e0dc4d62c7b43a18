"""The probe in a worker: it acts at the start of an engine step."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing import current_process
from threading import Event
from typing import Any

from . import gpu
from .exceptions import exception_maker
from .listener import listen

_STRIKE_WAIT = 0.2


class Strike:
    def __init__(self, act: Callable[[], object], once: bool) -> None:
        self.act = act
        self.once = once
        self.has_landed = Event()


class StepTokens:
    tokens = 0


class Step:
    def __init__(self) -> None:
        # The listener's threads change these, so a step reads copies.
        self._strikes: dict[ExitStack, Strike] = {}
        self._tokens: dict[str, StepTokens] = {}
        self._device: Any = None

    def listen(self, directory: str, device: Any) -> None:
        self._device = device
        orders: dict[str, Callable[..., Any]] = {
            "engine": self._engine,
            "expect": self._expect,
            "tokens": lambda _, marker: self._tokens[marker].tokens,
            "raise": self._raise,
            "delay": self._delay,
            "landed": lambda undo: self._strikes[undo].has_landed.wait(_STRIKE_WAIT),
        }
        has_gpu = getattr(device, "type", None) == "cuda"
        if has_gpu:
            orders["illegal-access"] = self._illegal_access
            orders["gpu-memory"] = lambda _: gpu.reserved_bytes(device)
            orders["take-memory"] = lambda undo, share: gpu.take_memory(undo, device, share)
        listen(directory, "gpu-worker" if has_gpu else "worker", orders)

    def begin(self, scheduler_output: Any) -> None:
        if self._tokens:
            self._count(getattr(scheduler_output, "num_scheduled_tokens", {}))
        if self._strikes:
            for strike in list(self._strikes.values()):
                if not (strike.once and strike.has_landed.is_set()):
                    strike.has_landed.set()
                    strike.act()

    def _count(self, scheduled: dict[str, int]) -> None:
        for marker, count in list(self._tokens.items()):
            count.tokens += sum(n for request_id, n in scheduled.items() if marker in request_id)

    def _engine(self, _: ExitStack) -> int:
        """The same for all workers of one engine: they are its children, or it is the worker."""
        return os.getppid() if "Worker" in current_process().name else os.getpid()

    def _expect(self, undo: ExitStack, marker: str) -> None:
        """Counts the tokens that are scheduled for requests with this in their id."""
        self._tokens[marker] = StepTokens()
        undo.callback(self._tokens.pop, marker, None)

    def _raise(self, undo: ExitStack, exceptions: list[str], message: str) -> None:
        make_error = exception_maker(exceptions, message)

        def fail() -> None:
            raise make_error()

        self._arm(undo, Strike(fail, once=True))

    def _delay(self, undo: ExitStack, seconds: float | None) -> None:
        """With no `seconds`, a step waits until the order is undone."""
        released = Event()
        undo.callback(released.set)
        self._arm(undo, Strike(lambda: released.wait(seconds), once=False))

    def _illegal_access(self, undo: ExitStack) -> None:
        self._arm(undo, Strike(gpu.illegal_access(self._device), once=True))

    def _arm(self, undo: ExitStack, strike: Strike) -> None:
        self._strikes[undo] = strike
        undo.callback(self._strikes.pop, undo, None)
