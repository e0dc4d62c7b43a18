"""The controller's own requests to the server: health, models, metrics and trial prompts."""

import json
import socket
import ssl
from collections import Counter, deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, Literal

import anyio
import httpx
from anyio import to_thread

from chaos.core.recorded_request import OWN_REQUESTS, RecordedRequest, SocketFaultSpec
from chaos.protocol import Api, Reader, ServerError, all_apis, open_reader, parse_error
from chaos.protocol.errors import ERROR_BODY_BYTES, ERROR_BODY_SECONDS
from chaos.target.refusals import says_not_served
from chaos.util import clock
from chaos.util.limits import shortage_behind
from chaos.wire import Endpoint

Failure = Literal["refused", "unknown-host", "tls", "unreachable", "timeout", "cut", "shortage"]
Headers = dict[str, str] | None
LONGEST_REPLY = 32 * 1024 * 1024
_MAX_RECENT = 1024


@dataclass(frozen=True)
class Reply:
    status: int | None = None
    body: bytes = b""
    failure: Failure | None = None
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.status == 200

    @property
    def error(self) -> ServerError:
        return parse_error(self.status or 0, self.body)

    @property
    def refusal(self) -> ServerError | None:
        return None if self.ok or self.failure else self.error

    @property
    def is_aborted(self) -> bool:
        """As vLLM answers every new request while it drains."""
        choices = self.json().get("choices")
        first = choices[0] if isinstance(choices, list) and choices else None
        return isinstance(first, dict) and first.get("finish_reason") == "abort"

    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            document = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return document if isinstance(document, dict) else {}

    def __str__(self) -> str:
        if self.failure:
            return self.detail
        return f"HTTP {self.status}" + ("" if self.ok else f": {self.error.message}".rstrip(": "))


class ServerApi:
    def __init__(
        self,
        endpoint: Endpoint,
        connect_timeout: float,
        extra_body: dict[str, Any],
        on_refused_key: Callable[[], bool] = lambda: False,
    ) -> None:
        self.endpoint = endpoint
        self.url = endpoint.url
        self.direct_url = endpoint.direct_url or endpoint.url
        self.has_direct_url = endpoint.direct_url is not None
        self.model = ""
        # Called after a 401. True if it has set a new key.
        self.on_refused_key = on_refused_key
        self.headers = endpoint.headers
        # For the flight recorder.
        self.recent: deque[RecordedRequest] = deque(maxlen=_MAX_RECENT)
        # How many requests for an answer it has sent.
        self.sent = 0
        # Requests that never left, by what this process lacked. Whoever tallies them clears it.
        self.shortages: Counter[str] = Counter()
        # While the supervisor brings the server back. Its request must be the first one.
        self.is_recovering = False
        self._extra_body = extra_body
        # The one that last answered comes first.
        self._liveness_apis = [api for api in all_apis() if api.liveness_rank is not None]
        self._client = httpx.AsyncClient(
            headers=httpx.Headers(endpoint.headers, encoding="utf-8"),
            verify=False
            if endpoint.insecure
            else ssl.create_default_context(cafile=endpoint.ca_file),
            timeout=httpx.Timeout(None, connect=connect_timeout),
            # A new connection each time, so that a stale one is never taken for a lost server.
            limits=httpx.Limits(max_keepalive_connections=0),
            # The load uses no proxy, and both must see the same server.
            trust_env=False,
        )

    @property
    def liveness_api(self) -> Api:
        return self._liveness_apis[0]

    @property
    def generates(self) -> bool:
        """False once a pooling model has answered. No request to one lasts, or makes tokens."""
        return bool(self.liveness_api.budget_fields)

    def set_headers(self, headers: dict[str, str]) -> None:
        self.headers = headers
        self._client.headers.update(headers)

    async def close(self) -> None:
        await self._client.aclose()

    async def get(self, path: str, timeout: float = 10) -> Reply:
        """Only the API itself is asked through a gateway. The rest is for watching vLLM."""
        base = self.url if path.startswith("/v1/") else self.direct_url
        return await self._request("GET", base + path, None, timeout)

    async def operate(
        self, path: str, body: dict[str, Any] | None = None, timeout: float | None = 10
    ) -> Reply:
        """As an operator asks vLLM itself. With a body, it is a POST."""
        method = "GET" if body is None else "POST"
        return await self._request(method, self.direct_url + path, body, timeout)

    async def says(self, state: str) -> bool | None:
        """The answer of /is_paused or /is_sleeping, if it gives one."""
        answer = (await self.operate(state)).json().get(state.lstrip("/"))
        return answer if isinstance(answer, bool) else None

    async def follow_long_answer(self, tokens: int, on_reader: Callable[[Reader], None]) -> None:
        """Streams it from vLLM itself, and hands its reader over after each read."""
        api = self.liveness_api
        body = self.whole_body(api.request("Hi", tokens) | {"ignore_eos": True, "stream": True})
        reader = open_reader(api.path, body)
        self.sent += 1
        with suppress(httpx.RequestError, ssl.SSLError):
            async with self._client.stream("POST", self.direct_url + api.path, json=body) as reply:
                async for part in reply.aiter_bytes():
                    reader.feed(part, clock.now())
                    on_reader(reader)

    def whole_body(self, body: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.model, **self._extra_body, **body}

    async def post(
        self,
        path: str,
        body: dict[str, Any],
        timeout: float | None,
        direct: bool = False,
        headers: Headers = None,
    ) -> Reply:
        full = self.whole_body(body)
        name = f"{OWN_REQUESTS}-{self.sent}-0"
        self.sent += 1
        request = RecordedRequest(name, OWN_REQUESTS, path, json.dumps(full), clock.now())
        self.recent.append(request)
        url, reply = (self.direct_url if direct else self.url) + path, None
        try:
            reply = await self._request("POST", url, full, timeout, headers)
            return reply
        finally:
            request.ended, request.symptom = clock.now(), "ok" if reply and reply.ok else ""
            # A replay must not take the same refusal for a failure.
            request.invites_refusal = bool(reply and reply.refusal)
            if reply is None or reply.failure == "timeout":
                request.socket_fault = SocketFaultSpec(
                    "tester", "fin", "waiting", delay=request.ended - request.started
                )

    async def version(self) -> str | None:
        version = (await self.get("/version")).json().get("version")
        return version[:100] if isinstance(version, str) else None

    async def one_token(
        self, timeout: float | None, fields: dict[str, Any] | None = None, headers: Headers = None
    ) -> Reply:
        """The plainest request there is. It decides whether the server lives."""
        return await self._ask_for_token("Hi", timeout, True, fields, headers)

    async def _ask_for_token(
        self,
        prompt: str,
        timeout: float | None,
        direct: bool,
        fields: dict[str, Any] | None,
        headers: Headers,
    ) -> Reply:
        refusals = []
        # A gateway may pass on only one of them, and a pooling model generates no text.
        for api in list(self._liveness_apis):
            body = api.request(prompt, 1) | (fields or {})
            reply = await self.post(api.path, body, timeout, direct, headers)
            if not says_not_served(reply.refusal):
                # An error may be a gateway's, for a path that the model does not have.
                if reply.ok:
                    self._liveness_apis.sort(key=lambda other: other is not api)
                return reply
            refusals.append(reply)
        # "The model does not exist" says more than "Not Found".
        return max(refusals, key=lambda refusal: len(refusal.body))

    async def long_answer(
        self, tokens: int, stream: bool, direct: bool, headers: Headers = None
    ) -> Reply:
        """Cancelling it drops the connection."""
        api = self.liveness_api
        body = api.request("Hi", tokens)
        if self.generates:
            body |= {"ignore_eos": True, "stream": stream}
        return await self.post(api.path, body, None, direct, headers)

    async def _request(
        self,
        method: str,
        url: str,
        body: dict[str, Any] | None,
        timeout: float | None,
        headers: Headers = None,
    ) -> Reply:
        key = self.headers
        reply = await self._exchange(method, url, body, timeout, headers)
        if reply.status == 401 and (self.on_refused_key() or self.headers is not key):
            return await self._exchange(method, url, body, timeout, headers)
        return reply

    async def _exchange(
        self,
        method: str,
        url: str,
        body: dict[str, Any] | None,
        timeout: float | None,
        headers: Headers,
    ) -> Reply:
        try:
            with anyio.move_on_after(timeout):
                async with self._client.stream(method, url, json=body, headers=headers) as response:
                    if response.status_code != 200:
                        return Reply(response.status_code, await _start_of_error(response))
                    content = bytearray()
                    async for part in response.aiter_bytes():
                        content += part
                        if len(content) > LONGEST_REPLY:
                            return Reply(failure="cut", detail="the reply exceeds 32 MB")
                    return Reply(response.status_code, bytes(content))
        except (httpx.RequestError, ssl.SSLError) as error:
            return await self._own_failure(error, httpx.URL(url)) or _reply_for(error)
        return Reply(failure="timeout", detail=f"no answer in {timeout:g} s")

    async def _own_failure(self, error: Exception, url: httpx.URL) -> Reply | None:
        if not isinstance(error, httpx.ConnectError):
            return None
        causes = list(dict.fromkeys(_causes(error)))
        # It may look the host up, which blocks.
        shortage = await to_thread.run_sync(
            shortage_behind, causes, url.host, url.port or 80, abandon_on_cancel=True
        )
        if shortage is None:
            return None
        self.shortages[shortage] += 1
        return Reply(failure="shortage", detail=f"the tester is out of {shortage}")


async def _start_of_error(response: httpx.Response) -> bytes:
    content = bytearray()
    with anyio.move_on_after(ERROR_BODY_SECONDS), suppress(httpx.RequestError):
        async with aclosing(response.aiter_bytes()) as parts:  # type: ignore[type-var]
            async for part in parts:
                content += part
                if len(content) >= ERROR_BODY_BYTES:
                    break
    return bytes(content[:ERROR_BODY_BYTES])


def _reply_for(error: Exception) -> Reply:
    causes = _causes(error)
    for kind, failure in (
        (ssl.SSLError, "tls"),
        (socket.gaierror, "unknown-host"),
        (ConnectionRefusedError, "refused"),
    ):
        for cause in causes:
            if isinstance(cause, kind) and not isinstance(cause, ssl.SSLWantReadError):
                detail = "connection refused" if failure == "refused" else str(cause)
                return Reply(failure=failure, detail=detail)  # type: ignore[arg-type]
    connecting = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    detail = str(error) or type(error).__name__
    return Reply(failure="unreachable" if connecting else "cut", detail=detail)


def _causes(error: BaseException | None) -> list[BaseException]:
    if error is None:
        return []
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    nested = [cause for member in members for cause in _causes(member)]
    return [error, *nested, *_causes(error.__cause__ or error.__context__)]
