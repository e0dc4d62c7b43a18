"""Our requests in Locust's statistics table."""

from locust.env import Environment

from chaos.checks.symptoms import symptom_of
from chaos.wire import Attempt


def show_in_table(
    environment: Environment, attempt: Attempt, size: int, first_token: float | None
) -> None:
    name = attempt.workload
    if first_token is not None:
        # Logged past the request event, or the Aggregated row would count the request twice.
        environment.stats.get(name, "TTFT").log(round(first_token * 1000), 0)
    symptom = symptom_of(attempt)
    row = {"abandoned": "DROPPED", "rejected": "REJECTED"}.get(symptom.outcome, "POST")
    is_failure = symptom.outcome in ("failed", "excused")
    environment.events.request.fire(
        request_type=row,
        name=name,
        response_time=(attempt.ended - attempt.started) * 1000,
        response_length=size,
        # Locust keeps a row for each distinct text, so it gets the symptom's name alone.
        exception=symptom.name if is_failure else None,
        context={},
    )
