"""The controller's handle on a tool server, whether it starts one or the user did."""

import os
import sys
import tempfile
from contextlib import suppress
from typing import Any

import anyio
import httpx
import msgspec
import psutil

from chaos.target.address import free_port
from chaos.target.child import Child
from chaos.target.guardian import Guardian
from chaos.toolserver.access import TOKEN_VARIABLE, new_token
from chaos.toolserver.messages import LEDGER_PATH, ORDER_PATH, Page, ToolOrder
from chaos.util.errors import UsageError
from chaos.util.text import shorten

_TIMEOUT = 10.0
_START_LIMIT = 80.0


class ControlError(Exception):
    """The tool server did not do as asked. The message says why."""


class ToolServer:
    """One that the user runs."""

    def __init__(self, url: str, token: str) -> None:
        self.url = url
        # A fault has it down.
        self.is_killed = False
        self._token = token
        self._tls = httpx.create_ssl_context()

    async def start(self) -> None:
        try:
            await self.read()
        except ControlError as error:
            raise UsageError(f"--tool-server: {error}") from None

    async def stop(self) -> None:
        """Nothing to do: it is not ours."""

    async def read(self, **query: str | float) -> Page:
        reply = await self._ask("GET", LEDGER_PATH, params=query)
        try:
            return msgspec.json.decode(reply.content, type=Page)
        except msgspec.DecodeError:
            raise ControlError(f"{self.url} is not a `vllm-chaos tool-server`.") from None

    async def give(self, order: ToolOrder) -> None:
        await self._ask("POST", ORDER_PATH, content=msgspec.json.encode(order))

    async def _ask(self, method: str, path: str, **more: Any) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            # For the whole reply: httpx's own timeout starts anew with every byte.
            with anyio.fail_after(_TIMEOUT):
                async with httpx.AsyncClient(verify=self._tls, trust_env=False) as client:
                    reply = await client.request(
                        method, self.url + path, headers=headers, timeout=None, **more
                    )
        except (httpx.HTTPError, TimeoutError) as error:
            why = str(error) or type(error).__name__
            raise ControlError(
                f"No tool server answers at {self.url} ({why}). Run `vllm-chaos tool-server`."
            ) from None
        if reply.status_code == 401:
            raise ControlError(
                f"{self.url} refuses the token. Set {TOKEN_VARIABLE} to the same secret for both."
            )
        if reply.status_code == 400:
            raise ControlError(f"{self.url} refuses: {shorten(reply.text, 200)}")
        if reply.status_code != 200:
            raise ControlError(
                f"{self.url} is not a `vllm-chaos tool-server` (HTTP {reply.status_code})."
            )
        return reply


class LaunchedToolServer(ToolServer):
    def __init__(self, guardian: Guardian) -> None:
        self._port = free_port()
        super().__init__(f"http://127.0.0.1:{self._port}", new_token())
        self._guardian = guardian
        self._child: Child | None = None

    @property
    def has_exited(self) -> bool:
        return self._child is None or self._child.exit_status is not None

    async def start(self) -> None:
        """Returns once it answers, always on the same port."""
        await self.stop()
        argv = [sys.executable, "-P", "-m", "chaos.toolserver", str(self._port)]
        env = {**os.environ, TOKEN_VARIABLE: self._token}
        with tempfile.TemporaryFile() as output:
            self._child = Child(argv, self._guardian, output, env)
            with anyio.move_on_after(_START_LIMIT):
                while not self.has_exited:
                    with suppress(ControlError):
                        await self.read()
                        self.is_killed = False
                        return
                    await anyio.sleep(0.1)
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"The tool server did not start. {shorten(last_line, 300)}")

    async def stop(self) -> None:
        if self._child:
            await self._child.stop()
            self._child = None

    def kill(self) -> None:
        self.is_killed = True
        if self._child:
            with suppress(psutil.NoSuchProcess):
                self._child.tree.root.kill()
