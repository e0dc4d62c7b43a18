"""Finds the routes for operator faults, and makes sure that they lead to one server."""

from chaos.faults import FaultContext
from chaos.monitors.balancer import scrapes_are_balanced
from chaos.monitors.metrics import sample_metrics

_MAY_BE_SEVERAL = (
    "The URL may lead to several servers, so one could get the action and another its undoing. "
    "Pass vLLM's own address as --direct-url."
)


async def find_operator_routes(reach: FaultContext) -> None:
    api, controls = reach.api, reach.controls

    async def generated_tokens() -> float | None:
        sample = await sample_metrics(api)
        return sample.generated_tokens if sample else None

    controls.generated_tokens = generated_tokens
    await controls.find(api)
    if controls.routes and not reach.server.is_launched:
        is_unknown = not api.has_direct_url and await generated_tokens() is None
        if is_unknown or await scrapes_are_balanced(api):
            controls.obstacle = _MAY_BE_SEVERAL
