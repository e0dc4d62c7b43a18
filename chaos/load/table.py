"""Our requests in Locust's statistics table."""

from locust.env import Environment
from locust.stats import RequestStats, StatsError

from chaos.state.symptoms import Symptom
from chaos.wire import Attempt, Failures

LONGEST_HISTORY = 2000
# Locust's current rates look back twelve seconds.
SECONDS_KEPT = 60
MAX_ERROR_TEXTS = 100
# The context of the request events that we fire, as opposed to the locustfile.
OURS: dict[str, object] = {}
_FINDING = "FINDING"
_error_texts: set[str] = set()


def show_in_table(
    environment: Environment,
    attempt: Attempt,
    symptom: Symptom,
    size: int,
    first_token: float | None,
) -> None:
    name = attempt.workload
    if first_token is not None:
        # Logged past the request event, or the Aggregated row would count the request twice.
        environment.stats.get(name, "TTFT").log(round(first_token * 1000), 0)
    row = {"abandoned": "DROPPED", "rejected": "REJECTED"}.get(symptom.outcome, "POST")
    # It fails only once the controller has found no excuse: see `show_failures`.
    environment.events.request.fire(
        request_type=row,
        name=name,
        response_time=round((attempt.ended - attempt.started) * 1000),
        response_length=size,
        exception=None,
        context=OURS,
    )


def show_failures(stats: RequestStats, failures: Failures) -> None:
    for row in failures.requests:
        for _ in range(row.count):
            stats.log_error("POST", row.name, _error_text(row.message))
    # A finding is no request, so it gets a row among the failures and is left out of their share.
    before = {key: error for key, error in stats.errors.items() if error.method == _FINDING}
    for key in before:
        del stats.errors[key]
    for row in failures.findings:
        key = f"{_FINDING} {row.name}"
        error = stats.errors[key] = before.get(key) or StatsError(_FINDING, row.name, row.message)
        if error.occurrences != row.count:
            error.occurred()
        error.error, error.occurrences = row.message, row.count


def _error_text(name: str) -> str:
    """Locust keeps a row for each distinct text for good."""
    if len(_error_texts) < MAX_ERROR_TEXTS:
        _error_texts.add(name)
    return name if name in _error_texts else "other failures (see the verdict)"


def trim(stats: RequestStats) -> None:
    """Locust keeps a chart point and per-second counts for the whole of a run."""
    if len(stats.history) > LONGEST_HISTORY:
        del stats.history[1::2]
    for entry in (stats.total, *stats.entries.values()):
        for per_second in (entry.num_reqs_per_sec, entry.num_fail_per_sec):
            if len(per_second) > 2 * SECONDS_KEPT:
                for second in sorted(per_second)[:-SECONDS_KEPT]:
                    del per_second[second]
