"""The controller's own requests to a fleet: the API through its router, the rest from replicas."""

import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import anyio
from msgspec.structs import replace

from chaos.target.api import Headers, Reply, ServerApi
from chaos.wire import Endpoint

_PROCESS_FIGURE = re.compile(rb"^process_.*\n?", re.MULTILINE)
# How long one request may take before another joins it, and how many may be open.
_HEDGE_AFTER, _MAX_OPEN = 1.0, 32
# A router that picks at random between a lost replica and a sound one seldom fails so often.
_FAILURES = 8


class RouterApi(ServerApi):
    def __init__(
        self,
        endpoint: Endpoint,
        connect_timeout: float,
        extra_body: dict[str, Any],
        on_refused_key: Callable[[], bool],
        replicas: Sequence[ServerApi],
    ) -> None:
        endpoint = replace(endpoint, direct_url=replicas[0].url)
        super().__init__(endpoint, connect_timeout, extra_body, on_refused_key)
        self._replicas = replicas
        self._prompt_numbers = count()

    async def get(self, path: str, timeout: float = 10) -> Reply:
        """/metrics has the series of every replica, or fails if one does."""
        if path.startswith("/v1/"):
            return await super().get(path, timeout)
        replies = []
        for replica in self._replicas:
            replies.append(reply := await replica.get(path, timeout))
            if reply.ok != (path == "/metrics"):
                return reply
        if path != "/metrics":
            return replies[0]
        return Reply(200, b"\n".join(_PROCESS_FIGURE.sub(b"", reply.body) for reply in replies))

    async def routed_token(
        self, timeout: float | None, fields: dict[str, Any] | None = None, headers: Headers = None
    ) -> Reply:
        """Each has a prompt of its own, or a router that goes by prefix would pick one replica."""
        prompt = f"{next(self._prompt_numbers)} Hi"
        return await self._ask_for_token(prompt, timeout, False, fields, headers)

    async def one_token(
        self, timeout: float | None, fields: dict[str, Any] | None = None, headers: Headers = None
    ) -> Reply:
        """The fleet serves if any of several requests is answered, since one may be misrouted."""
        failures: list[Reply] = []
        answers: list[Reply] = []

        async def ask(failed: anyio.Event) -> None:
            reply = await self.routed_token(None, fields, headers)
            is_failure = reply.failure or (reply.status or 0) >= 500 or reply.is_aborted
            (failures if is_failure else answers).append(reply)
            failed.set()
            if answers or len(failures) >= _FAILURES:
                group.cancel_scope.cancel()

        with anyio.move_on_after(timeout):
            async with anyio.create_task_group() as group:
                for _ in range(_MAX_OPEN):
                    group.start_soon(ask, failed := anyio.Event())
                    with anyio.move_on_after(_HEDGE_AFTER):
                        await failed.wait()
        if answers or len(failures) >= _FAILURES:
            return (answers or failures)[-1]
        return Reply(failure="timeout", detail=f"no answer in {timeout:g} s")
