"""The timeline as the page's script takes it. Times are seconds since the load began."""

from collections.abc import Callable
from typing import Any

from chaos.events import OUTCOMES
from chaos.report.timeline import TimeBucket, Timeline

BucketFigure = Callable[[TimeBucket], float | None]


def chart_data(timeline: Timeline, end: float, replicas: int) -> dict[str, Any] | None:
    """None when there is too little to draw."""
    began, buckets = timeline.began, timeline.buckets()
    if began is None or len(buckets) < 2:
        return None
    marks = timeline.marks.until(end)
    points: list[tuple[float, TimeBucket | None]] = [(bucket.ended, bucket) for bucket in buckets]
    # An empty point breaks the lines.
    points += [((mark.began + mark.ended) / 2, None) for mark in marks if mark.kind == "gap"]
    points.sort(key=lambda point: point[0])

    def panel(title: str, unit: str, readings: dict[str, BucketFigure]) -> dict[str, Any]:
        series = {
            name: [_rounded(read(bucket)) if bucket else None for _, bucket in points]
            for name, read in readings.items()
        }
        kept = [{"name": name, "values": values} for name, values in series.items() if any(values)]
        return {"title": title, "unit": unit, "series": kept}

    holders = sorted({name for bucket in buckets for name in bucket.memory})
    return {
        "began": began,
        "end": round(max(end, points[-1][0]) - began, 2),
        "times": [round(at - began, 2) for at, _ in points],
        "panels": [
            panel("Throughput", "chunks/s", {"chunks": lambda b: _rate(b.chunks, b)}),
            panel("Outcomes", "requests/s", {outcome: _outcome(outcome) for outcome in OUTCOMES}),
            panel(
                "Latency",
                "seconds",
                {
                    "first token p50": lambda b: b.first_token.quantile(0.5),
                    "first token p99": lambda b: b.first_token.quantile(0.99),
                    "between tokens p50": lambda b: b.inter_token.quantile(0.5),
                    "between tokens p99": lambda b: b.inter_token.quantile(0.99),
                },
            ),
            panel("Server memory", "bytes", {name: _memory(name) for name in holders}),
        ],
        "marks": [
            {
                "kind": mark.kind,
                "name": mark.name,
                "label": mark.label
                + (f", {mark.count:,} times" if mark.count > 1 else "")
                + (
                    f", {timeline.name_of(mark.replica)}"
                    if replicas > 1 and mark.count == 1
                    else ""
                ),
                "began": round(mark.began - began, 2),
                "ended": round(mark.ended - began, 2),
            }
            for mark in marks
        ],
    }


def _rate(count: int, bucket: TimeBucket) -> float | None:
    return count / bucket.seconds if bucket.seconds else None


def _outcome(outcome: Any) -> BucketFigure:
    return lambda bucket: _rate(bucket.requests[outcome], bucket)


def _memory(name: str) -> BucketFigure:
    return lambda bucket: bucket.memory.get(name)


def _rounded(value: float | None) -> float | None:
    return value and float(f"{value:.4g}")
