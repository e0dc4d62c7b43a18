"""Which socket fault, if any, strikes a request, and at what point."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from chaos.core.recorded_request import Phase, SocketFaultSpec
from chaos.protocol import Reader
from chaos.wire import SocketPlan


class ArmedSocketFault(SocketFaultSpec, frozen=True):
    def is_due(self, reader: Reader) -> bool:
        if reader.done or reader.error:
            return False
        if self.phase == "tool-call":
            return reader.in_tool_call
        return 0 < self.token <= len(reader.token_times)


def choose(
    plans: Sequence[SocketPlan], body: Mapping[str, Any], budget: int | None, rng: Random
) -> ArmedSocketFault | None:
    draw = rng.random()
    for plan in plans:
        if draw < plan.share:
            phases = [phase for phase in plan.phases if _occurs_in(phase, body)]
            return _aim(plan, rng.choice(phases), budget or 32, rng) if phases else None
        draw -= plan.share
    return None


def _occurs_in(phase: Phase, body: Mapping[str, Any]) -> bool:
    if phase in ("upload", "submit"):
        return True
    if phase == "waiting":
        return not body.get("stream")
    return bool(body.get("stream") and (phase != "tool-call" or body.get("tools")))


def _aim(plan: SocketPlan, phase: Phase, budget: int, rng: Random) -> ArmedSocketFault:
    token = {
        "first-token": 1,
        # Models often stop well short of their budget, so aim at its first half.
        "token": rng.randint(2, max(2, min(budget // 2, 64))),
        "before-end": max(1, budget - 1),
    }.get(phase, 0)
    delay = {
        "submit": 0.0,
        "queued": 0.001 * 200 ** rng.random(),
        "waiting": 0.01 * 50 ** rng.random(),
    }.get(phase)
    return ArmedSocketFault(plan.fault, plan.act, phase, plan.seconds, token, delay)
