"""The time to first token over a whole run, in few enough points to send every second."""

from chaos.core.run_view import FirstTokenChart
from chaos.report.timeline import Timeline

MAX_POINTS, _MAX_MARKS = 200, 200


def first_token_chart(timeline: Timeline, now: float) -> FirstTokenChart:
    buckets, since_start = timeline.buckets(), timeline.since_start
    marks = sorted(timeline.marks.until(now), key=lambda mark: mark.began)[-_MAX_MARKS:]
    return FirstTokenChart(
        [since_start(bucket.ended - bucket.seconds) for bucket in buckets],
        [bucket.first_token.quantile(0.5) for bucket in buckets],
        [bucket.first_token.quantile(0.99) for bucket in buckets],
        [(mark.kind, since_start(mark.began), since_start(mark.ended)) for mark in marks],
    )
