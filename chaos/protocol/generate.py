"""vLLM's own endpoint for token ids, which RL trainers and disaggregated routers use."""

from collections.abc import Mapping
from typing import Any

from chaos.protocol.api import Api, Json
from chaos.protocol.request import mapping, whole

SAMPLING = "sampling_params"


class GenerateApi(Api):
    name = "generate"
    summary = "vLLM's token ids in and out. Only the framing of its replies is checked."
    path = "/inference/v1/generate"
    prompt_fields = ("token_ids",)
    distinct_fields = (SAMPLING,)
    applies_template = False

    def prompt(self, text: str) -> Json:
        """Any vocabulary has these ids, whatever they spell in it."""
        return {"token_ids": list(text.encode())}

    def request(self, text: str, tokens: int) -> Json:
        return self.prompt(text) | {SAMPLING: {"max_tokens": tokens}}

    def budget(self, body: Mapping[str, Any]) -> int | None:
        return whole(mapping(body.get(SAMPLING)).get("max_tokens"))
