"""Shows that a log is this server's. Until then, a lack of errors in it means nothing."""

import re
import secrets

import anyio

from chaos.events import LogChecked
from chaos.monitors.metrics import sample_metrics
from chaos.monitors.recorder import Recorder
from chaos.target.api import ServerApi
from chaos.util import clock

# As uvicorn writes a request, also inside JSON or colours. A proxy's access log looks different.
_REQUEST = rb':\d{1,5} - \\?"(?:\x1b\[1m)?(?:GET|POST) '
_ANY_REQUEST = re.compile(_REQUEST)
_VLLM_LINE = re.compile(
    rb"(?:INFO|WARNING|ERROR)\b.{0,30}\d\d-\d\d \d\d:\d\d:\d\d.{0,30}\.py:\d+\]"
    rb"|Avg generation throughput: |Application startup complete|Exception in ASGI application"
)
_OVERLAP = 256
_FIRST_PATIENCE, _INTERVAL, _MAX_MISSES = 5.0, 30.0, 3
_EMPTY = "The log shows nothing from vLLM during the run. Is it the right one?"
_ANOTHERS = (
    "The log has requests, but not one that we marked. Is it this server's? If a gateway is in "
    "between, pass --direct-url."
)
_NO_STDERR = "The log lacks the server's stderr, where exceptions go. Redirect it too, with 2>&1."
_STOPPED = "The log no longer shows our requests. Was it moved, or is the log command stuck?"


class LogIdentity:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._history = recorder.history
        self._path = f"/version?vllm-chaos={secrets.token_hex(8)}"
        self._mark = re.compile(_REQUEST + rb"\S{0,100}" + re.escape(self._path.encode()))
        self._last_bytes = b""
        self._has_mark = self._has_requests = self._has_vllm_lines = False
        # Nothing in front of vLLM keeps the mark from it, as far as we know.
        self._expects_mark = True
        self._has_start = self._has_stderr = False
        self._misses = 0

    def begin(self, is_own_output: bool, past: bytes) -> None:
        """`is_own_output`: we launched the server, so no other can have written it."""
        self._expects_mark = not is_own_output
        self._note_start(past)
        self._recorder.record(LogChecked(clock.now(), False))

    def confirm(self) -> None:
        self._record(True)

    def take(self, data: bytes) -> None:
        text = self._last_bytes + data
        self._last_bytes = text[-_OVERLAP:]
        self._note_start(text)
        if self._path.encode() in text and (found := self._mark.search(text)):
            self._has_mark, self._misses = True, 0
            self._last_bytes = text[found.end() :][-_OVERLAP:]
        elif not self._has_mark:
            self._has_requests = self._has_requests or bool(_ANY_REQUEST.search(text))
            self._has_vllm_lines = self._has_vllm_lines or bool(_VLLM_LINE.search(text))
        self._decide()

    async def keep_marking(self, api: ServerApi) -> None:
        """A request with a mark in its URL shows in the access log, if the server has one."""
        await self._recorder.until(lambda: self._history.is_serving)
        sample = await sample_metrics(api)
        self._expects_mark = sample is not None and sample.running is not None
        while True:
            await self._recorder.until(lambda: self._history.is_serving)
            self._decide()
            self._misses += 1
            if not (await api.get(self._path)).status:
                self._misses = max(0, self._misses - 1)
            await anyio.sleep(_FIRST_PATIENCE)
            if self._has_mark:
                await anyio.sleep(_INTERVAL - _FIRST_PATIENCE)

    def _note_start(self, text: bytes) -> None:
        """A start is told by vLLM on stdout, and then by uvicorn on stderr."""
        if not self._has_stderr:
            self._has_start |= b"Starting vLLM" in text
            self._has_stderr = b"Started server process" in text

    def _decide(self) -> None:
        # Only with an access log is uvicorn sure to have told of its start.
        if self._has_start and not self._has_stderr and (self._has_mark or self._has_requests):
            self._record(False, _NO_STDERR)
            return
        if self._has_mark:
            is_servers, why_not = self._misses <= _MAX_MISSES, _STOPPED
        elif self._has_requests:
            is_servers, why_not = not self._expects_mark, _ANOTHERS
        else:
            is_servers, why_not = self._has_vllm_lines, _EMPTY
        if is_servers:
            self._record(True)
        elif self._misses > _MAX_MISSES:
            self._record(False, why_not)

    def _record(self, is_servers: bool, reason: str = "") -> None:
        known = self._history.sources.log_checked
        if known and (known.is_servers, known.reason) != (is_servers, reason):
            self._recorder.record(LogChecked(clock.now(), is_servers, reason))
