import re
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from chaos.checks.operator_actions import CACHE_NOT_RESET
from chaos.events import Skipped
from chaos.faults.context import FaultContext
from chaos.faults.controls import RESETS
from chaos.faults.operator import OperatorFault
from chaos.protocol.request import mapping, whole
from chaos.target.guardian import Post
from chaos.util import clock
from chaos.workloads.base import COMPLETIONS

# A few blocks of the usual sizes, and well inside any context.
_PROMPT_WORDS, _PATIENCE = 200, 10.0
_CONNECTOR_HITS = re.compile(
    rb"^vllm:external_prefix_cache_hits_total(?:\{.*\})? (\d+(?:\.\d*)?(?:e\+?\d\d?)?)\s",
    re.MULTILINE,
)
# The counters trail the answer.
_COUNTING_TIME = 1.0
_UNCOUNTED = "The server did not count cached tokens. Start it with --enable-prompt-tokens-details."
_NO_SUCCESS = "The server did not say that it had reset its prefix cache."
_MAY_BE_A_CONNECTOR = (
    "A prompt was cached after a reset, and /metrics did not rule out a connector."
)


class ResetCaches(OperatorFault):
    name = "reset-caches"
    summary = "Reset the prefix, multi-modal and encoder caches under running requests."
    routes = (RESETS["prefix"],)

    class Options(OperatorFault.Options, frozen=True):
        caches: Annotated[tuple[Literal["prefix", "mm", "encoder"], ...], Meta(min_length=1)] = (
            "prefix",
            "mm",
            "encoder",
        )
        # Without it, a busy server keeps its prefix cache.
        preempt: bool = True

    async def inject(self, reach: FaultContext) -> str:
        said = []
        for cache in self.options.caches:
            if cache == "prefix":
                said.append(await self._reset_prefixes(reach))
            elif RESETS[cache] in reach.controls.routes:
                await self.call(reach, Post(RESETS[cache]))
                said.append(f"the {cache} cache")
        return ", ".join(said)

    async def _reset_prefixes(self, reach: FaultContext) -> str:
        path = RESETS["prefix"] + "?reset_running_requests=true" * self.options.preempt
        # New even to a server that an earlier run with this seed has used.
        prompt = f"{self._began} {reach.rng.random()}" + " a" * _PROMPT_WORDS
        is_counted = await _cached_tokens(reach, prompt) is not None
        reply = await self.call(reach, Post(path))
        # Older releases do not say whether it worked.
        if not reply.json().get("success"):
            return self._skip(reach, _NO_SUCCESS)
        if not is_counted:
            return (
                "the prefix cache" if reach.controls.suspensions else self._skip(reach, _UNCOUNTED)
            )
        before = await _loaded_by_a_connector(reach)
        if cached := await _cached_tokens(reach, prompt):
            # A KV connector keeps its own copy, and `cached_tokens` counts that too.
            await anyio.sleep(_COUNTING_TIME)
            after = await _loaded_by_a_connector(reach)
            if before is None or after is None or after - before >= cached / 2:
                return self._skip(reach, _MAY_BE_A_CONNECTOR)
            evidence = f"{cached} tokens of an earlier prompt were cached after POST {path}."
            self.report(reach, CACHE_NOT_RESET, path, evidence)
        return "the prefix cache"

    def _skip(self, reach: FaultContext, reason: str) -> str:
        reach.record(
            Skipped(clock.now(), "fault", f"{self.name} with a check of its effect", reason)
        )
        return "the prefix cache, unchecked"


async def _cached_tokens(reach: FaultContext, prompt: str) -> int | None:
    """None unless the server runs with --enable-prompt-tokens-details."""
    if reach.controls.suspensions:
        return None
    reply = await reach.api.post(COMPLETIONS, {"prompt": prompt, "max_tokens": 1}, _PATIENCE, True)
    details = mapping(mapping(reply.json().get("usage")).get("prompt_tokens_details"))
    return whole(details.get("cached_tokens"), least=0)


async def _loaded_by_a_connector(reach: FaultContext) -> float | None:
    """In tokens, for all requests so far."""
    reply = await reach.api.get("/metrics")
    # A server without /metrics gives no sign of a connector, and one failed read says nothing.
    is_read = reply.ok or reply.status == 404
    return sum(map(float, _CONNECTOR_HITS.findall(reply.body))) if is_read else None
