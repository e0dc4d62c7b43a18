"""Middleware that makes vLLM keep 2 KB for every generation request. See docs/leaks.md."""

import os

KEPT = []


class Leak:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        if scope.get("method") == "POST":
            KEPT.append(os.urandom(2000))
        await self.app(scope, receive, send)
