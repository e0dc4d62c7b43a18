"""The endpoints that fetch and cancel a Response that the server has stored."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from chaos.protocol.api import Api, FeatureProbe
from chaos.protocol.model import Answer, Traits
from chaos.protocol.request import whole
from chaos.protocol.responses import ResponsesApi, ResponsesReader

# The largest budget of a background Response. A fetch waits for as long as that may take.
BACKGROUND_TOKENS = 96
CANCELLED = "cancelled"
# vLLM stores a Response under its `request_id`, so the probes of all runs leave one entry.
_PROBE_ID = "resp_vllm_chaos_probe"


class StoredReader(ResponsesReader):
    def __init__(self, body: Mapping[str, Any], traits: Traits) -> None:
        super().__init__({**body, "background": True}, traits)
        after = whole(body.get("starting_after"), 0)
        self._is_resumed = after is not None
        self._next_number = None if after is None else after + 1

    def answer(self) -> Answer:
        """A cancelled one was not aborted behind its client's back."""
        answer = super().answer()
        choices = [
            replace(one, finish_reason=CANCELLED) if one.finish_reason == "abort" else one
            for one in answer.choices
        ]
        return replace(answer, choices=choices, is_stored=True)

    def _take(self, data: bytes, name: bytes) -> None:
        super()._take(data, name)
        # They were generated earlier, so they do not show that the engine works.
        self.token_times.clear()

    def _is_at_start(self) -> bool:
        return self.chunks == 1 and not self._is_resumed


class FetchApi(Api):
    name = "responses-fetch"
    summary = "A stored Response, whole or as a stream."
    path = "/v1/responses/{id}"
    method = "GET"
    reader = StoredReader
    reply_shape = "response"

    def budget(self, body: Mapping[str, Any]) -> int:
        return BACKGROUND_TOKENS

    def probes(self) -> Iterator[FeatureProbe]:
        yield FeatureProbe(
            "background-responses",
            ResponsesApi.path,
            {"store": True, "background": True, "request_id": _PROBE_ID},
            "Start vLLM with VLLM_ENABLE_RESPONSES_API_STORE=1.",
            (ResponsesApi.name,),
        )
        yield FeatureProbe(
            self.name,
            self.path.format(id=_PROBE_ID),
            remedy="A stored Response was not found. A router must send a fetch to its replica.",
            needs=("background-responses",),
            method=self.method,
        )


class CancelApi(Api):
    name = "responses-cancel"
    summary = "The cancelling of a background Response."
    path = "/v1/responses/{id}/cancel"
    reader = StoredReader
    reply_shape = "response"

    def may_be_silent(self, body: Mapping[str, Any]) -> bool:
        return False
