"""The tool server's routes: MCP over SSE for anyone, and control for whoever has the token."""

import math
from hmac import compare_digest

import msgspec
from mcp.server.sse import SseServerTransport
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from chaos.toolserver.active_faults import ActiveFaults
from chaos.toolserver.conversation import Conversation
from chaos.toolserver.ledger import MAX_OPEN, Ledger
from chaos.toolserver.messages import LEDGER_PATH, ORDER_PATH, ToolOrder

_MESSAGES = "/messages/"
_LONGEST_ORDER_BYTES = 4096


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    prefix: str = ""
    within: float = math.inf
    after: int = 0


class _Sessions:
    """Plain ASGI, since the SDK sends the response itself."""

    def __init__(self, ledger: Ledger, active_faults: ActiveFaults) -> None:
        self.transport = SseServerTransport(_MESSAGES)
        self._ledger = ledger
        self._active_faults = active_faults

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._ledger.is_full:
            raise HTTPException(503, f"{MAX_OPEN} sessions are open, which is the limit.")
        session = self._ledger.open(Request(scope).headers.get("x-session-id", ""))
        conversation = Conversation(session, self._ledger, self._active_faults)
        server = conversation.server
        try:
            with conversation.scope:
                async with self.transport.connect_sse(scope, receive, send) as (read, write):
                    await server.run(read, write, server.create_initialization_options())
        finally:
            self._ledger.close(session)


def make_app(token: str) -> Starlette:
    ledger, active_faults = Ledger(), ActiveFaults()
    sessions = _Sessions(ledger, active_faults)

    def require_token(request: Request) -> None:
        given = request.headers.get("authorization", "")
        if not compare_digest(given.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "This needs the tool server's token.")

    async def read_ledger(request: Request) -> Response:
        require_token(request)
        try:
            query = msgspec.convert(dict(request.query_params), _Query, strict=False)
        except msgspec.ValidationError as error:
            raise HTTPException(400, str(error)) from None
        page = ledger.page(active_faults.struck(), query.prefix, query.within, query.after)
        return Response(msgspec.json.encode(page), media_type="application/json")

    async def take_order(request: Request) -> Response:
        require_token(request)
        body = b""
        async for part in request.stream():
            body += part
            if len(body) > _LONGEST_ORDER_BYTES:
                raise HTTPException(413, f"An order has at most {_LONGEST_ORDER_BYTES} bytes.")
        try:
            active_faults.take(msgspec.json.decode(body, type=ToolOrder))
        except (msgspec.DecodeError, ValueError) as error:
            raise HTTPException(400, str(error)) from None
        return Response()

    return Starlette(
        routes=[
            Route("/sse", sessions, methods=["GET"]),
            Mount(_MESSAGES, sessions.transport.handle_post_message),
            Route(LEDGER_PATH, read_ledger),
            Route(ORDER_PATH, take_order, methods=["POST"]),
        ]
    )
