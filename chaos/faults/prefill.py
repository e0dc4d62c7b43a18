"""Freezes a prefill server between its answer and the transfer of that request's KV cache."""

from typing import Any

import anyio

from chaos.events import DecodeWaited, Harm, Skipped
from chaos.faults.context import FaultContext
from chaos.faults.placement import FleetHandle, Replica
from chaos.faults.signals import Freeze
from chaos.util import clock
from chaos.workloads.base import COMPLETIONS

_WORDS = 48
_NO_PREFILL = 'It needs a fleet with a server whose role is "prefill".'
_NO_TRANSFER = (
    "The servers did not hand a request over as NixlConnector does, so the decode server's "
    "wait was not tested."
)


class FreezePrefill(Freeze):
    name = "freeze-prefill"
    summary = "SIGSTOP a whole prefill server. A decode server that waits for it must give up."
    role = "api"
    excuses: tuple[Harm, ...] = ("stall", "unreachable", "error")

    lasts = 0.0
    # The decode server, and a request whose KV cache is in the frozen one.
    _handover: tuple[Replica, dict[str, Any]] | None = None

    def why_unavailable(self, reach: FaultContext) -> str | None:
        fleet = reach.find(FleetHandle)
        replica = fleet.replica_at(reach) if fleet else None
        is_prefill = replica is not None and replica.role == "prefill"
        return super().why_unavailable(reach) if is_prefill else _NO_PREFILL

    async def inject(self, reach: FaultContext) -> str:
        fleet = reach.require(FleetHandle)
        decode = reach.rng.choice([one for one in fleet.replicas if one.role == "decode"])
        limit = fleet.scenario.timeouts.first_token_limit
        # A whole transfer comes first, since their handshake has a timeout that transfers lack.
        trial = await _prefilled(reach, limit)
        if trial and (await decode.reach.api.post(COMPLETIONS, trial, limit)).ok:
            body = await _prefilled(reach, limit)
            self._handover = (decode, body) if body else None
        self.pick(reach)
        assert reach.server.tree is not None
        for process in reach.server.tree.members():
            self.freeze(reach, process)
        if self._handover is None:
            reach.record(
                Skipped(clock.now(), "fault", f"{self.name} with a transfer", _NO_TRANSFER)
            )
        return f"SIGSTOP to {len(self._thaws)} processes"

    async def hold(self, reach: FaultContext, seconds: float) -> None:
        """For the stall timeout at least, which is how long the decode server has."""
        stall = reach.require(FleetHandle).scenario.timeouts.stall
        thaw_at = anyio.current_time() + max(seconds, stall)
        if self._handover:
            decode, body = self._handover
            api = decode.reach.api
            if (await api.post(COMPLETIONS, body, stall)).failure == "timeout":
                is_ok = (await api.get("/health")).ok
                decode.reach.record(DecodeWaited(clock.now(), self.name, stall, is_ok))
        await anyio.sleep_until(thaw_at)


async def _prefilled(reach: FaultContext, limit: float) -> dict[str, Any] | None:
    """What a router would send on to a decode server. A new prompt, which that has not cached."""
    prompt = " ".join(str(reach.rng.randrange(1000)) for _ in range(_WORDS))
    body = {"prompt": prompt, "max_tokens": 1}
    asked = body | {"kv_transfer_params": {"do_remote_decode": True}}
    handover = (await reach.api.post(COMPLETIONS, asked, limit)).json().get("kv_transfer_params")
    return body | {"kv_transfer_params": handover} if handover else None
