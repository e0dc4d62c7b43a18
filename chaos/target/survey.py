"""Finds out what a server's requests may hold: its fields, and the sizes that matter to it."""

import re

from msgspec.structs import replace

from chaos.core.request_fields import request_fields
from chaos.protocol import api_at
from chaos.protocol.generate import GenerateApi
from chaos.target.api import ServerApi
from chaos.target.refusals import says_out_of_vocabulary
from chaos.wire import Profile
from chaos.workloads.base import CHAT, COMPLETIONS, RESPONSES

_DESCRIBED = (CHAT, COMPLETIONS, RESPONSES, GenerateApi.path)
_ABOVE_ANY_VOCABULARY = 2**22
_STATED_VOCABULARY = re.compile(r"vocabulary size:? (?:is )?(\d{1,7})\b", re.IGNORECASE)
_BLOCK_SIZE = re.compile(rb'^vllm:cache_config_info\{(?:.*,)?block_size="(\d{1,6})"', re.MULTILINE)


async def survey_inputs(api: ServerApi, profile: Profile, timeout: float) -> Profile:
    """It sends token ids that do not exist, so it is for servers that may be disrupted."""
    document = (await api.get("/openapi.json")).json()
    block = _BLOCK_SIZE.search((await api.get("/metrics")).body)
    return replace(
        profile,
        request_fields={p: request_fields(document, p) for p in _DESCRIBED},
        block_size=int(block[1]) if block else 0,
        vocabulary=await _vocabulary(api, profile, timeout),
        template_tokens=await _template_tokens(api, profile, timeout),
    )


async def _vocabulary(api: ServerApi, profile: Profile, timeout: float) -> int:
    """From a refusal that states it, or else by bisection. 0 if the server does not tell."""
    path = COMPLETIONS if "completions" in profile.features else CHAT
    plain = api_at(path).request("Hi", 1)
    valid, invalid = 0, _ABOVE_ANY_VOCABULARY
    refusal = (await api.post(path, plain | {"logit_bias": {str(invalid): 1}}, timeout)).refusal
    if refusal and (stated := _STATED_VOCABULARY.search(refusal.message)):
        return int(stated[1])
    while path == COMPLETIONS and invalid - valid > 1:
        middle = (valid + invalid) // 2
        reply = await api.post(path, plain | {"prompt": [middle]}, timeout)
        if not (reply.ok or says_out_of_vocabulary(reply.refusal)):
            return 0
        valid, invalid = (middle, invalid) if reply.ok else (valid, middle)
    return invalid % _ABOVE_ANY_VOCABULARY


async def _template_tokens(api: ServerApi, profile: Profile, timeout: float) -> int:
    if "chat" not in profile.features:
        return 0
    body = api_at(CHAT).request("the", 1) | {"stream": False}
    usage = (await api.post(CHAT, body, timeout)).json().get("usage")
    tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    return tokens - 1 if isinstance(tokens, int) and 0 < tokens < profile.context_length else 0
