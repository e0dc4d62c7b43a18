import socket
import struct
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketAttribute, SocketStream
from msgspec import Meta

from chaos.faults.base import MissedError, ScheduledFault
from chaos.faults.context import FaultContext
from chaos.util.limits import raise_open_file_limit

_CONNECT_LIMIT = 10.0
# The controller needs a few descriptors of its own to go on watching.
_SPARE_DESCRIPTORS = 200


class ConnectionStorm(ScheduledFault):
    name = "connection-storm"
    summary = "Open many connections at once, half with an unfinished request, then reset them."
    lasts = 5.0
    in_a_fleet = "router"

    class Options(ScheduledFault.Options, frozen=True):
        connections: Annotated[int, Meta(ge=1, le=20_000)] = 500

    _streams: tuple[SocketStream, ...] = ()

    async def inject(self, reach: FaultContext) -> str:
        url = urlsplit(reach.api.url)
        is_plain = url.scheme == "http"
        port = url.port or (80 if is_plain else 443)

        async def connect(unfinished: bool) -> None:
            with suppress(OSError, anyio.BrokenResourceError):
                stream = await anyio.connect_tcp(url.hostname or "", port)
                self._streams += (stream,)
                if unfinished:
                    await stream.send(b"POST /v1/completions HTTP/1.1\r\nContent-Le")

        wanted = min(self.options.connections, raise_open_file_limit() - _SPARE_DESCRIPTORS)
        with anyio.move_on_after(_CONNECT_LIMIT):
            async with anyio.create_task_group() as group:
                for index in range(wanted):
                    group.start_soon(connect, is_plain and index % 2 == 1)
        if not self._streams:
            raise MissedError("No connection was accepted.")
        return f"{len(self._streams)} of {self.options.connections} connections opened"

    async def heal(self, reach: FaultContext) -> None:
        for stream in self._streams:
            with suppress(OSError):
                raw = stream.extra(SocketAttribute.raw_socket)
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await anyio.aclose_forcefully(stream)
