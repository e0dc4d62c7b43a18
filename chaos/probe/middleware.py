"""Plain ASGI middleware. Any request but a victim keeps its own `receive` and `send`."""

from __future__ import annotations

import asyncio
from typing import Any

from .frontend import Frontend
from .listener import harmless, listen


class ProbeMiddleware:
    def __init__(self, app: Any, directory: str) -> None:
        self._app = app
        self._directory = directory
        self._frontend: Frontend | None = None

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        frontend = self._frontend or self._start(scope)
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        victim = frontend.victim_in(scope) if frontend.victims else None
        try:
            if victim is None:
                await self._app(scope, receive, send)
            else:
                await victim.serve(self._app, scope, receive, send)
        except asyncio.CancelledError:
            frontend.note_escape(injected=victim is not None and victim.is_struck)
            raise

    def _start(self, scope: dict[str, Any]) -> Frontend:
        self._frontend = frontend = Frontend(scope)
        with harmless():
            listen(self._directory, "api", frontend.orders)
            frontend.tick()
        return frontend
