"""Trends in sentences."""

from chaos.checks.growth.trends import FIGURES, Trend, Unit
from chaos.util.durations import format_duration

API_ONLY = "The process figures come from /metrics and cover the API server alone."
_OWNERS = {
    "api": "the API server's",
    "engine": "the engine's",
    "worker": "the workers'",
    "other": "the helper processes'",
}


def subject(trend: Trend) -> str:
    return f"{_OWNERS.get(trend.role, 'the')} {FIGURES[trend.figure].words}"


def amount(value: float, unit: Unit) -> str:
    if unit == "bytes":
        scales = (("GB", 1e9), ("MB", 1e6), ("KB", 1e3))
        name, size = next((scale for scale in scales if abs(value) >= scale[1]), ("B", 1))
        return f"{_short(value / size)} {name}"
    if unit == "seconds":
        return f"{_short(value * 1000)} ms"
    return f"{_short(value * 100)}%" if unit == "share" else _short(value)


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe(trend: Trend) -> str:
    """One that is growing."""
    hourly, low, high, each, last = (
        amount(value, trend.unit)
        for value in (
            trend.per_hour,
            trend.per_hour_low,
            trend.per_hour_high,
            trend.per_request,
            trend.last,
        )
    )
    per_request = f", or {each} a request" if trend.per_request and trend.unit != "seconds" else ""
    text = (
        f"T{subject(trend)[1:]} grew steadily for {format_duration(trend.until - trend.since)}, "
        f"to {last}: {hourly} an hour ({low} to {high}){per_request}."
    )
    if trend.seconds_to_limit is not None:
        text += f" At that pace the limit is {format_duration(trend.seconds_to_limit)} away."
    if trend.load_grew:
        text += " The requests in flight grew too, which may explain it."
    return f"{text} {API_ONLY}" if trend.from_metrics else text


def deciding(trends: list[Trend]) -> list[Trend]:
    """Each series in the longest lifetime that has it, given the longest lifetime first."""
    chosen: dict[tuple[str, str, str | None], Trend] = {}
    for trend in trends:
        chosen.setdefault((trend.figure, trend.role, trend.replica), trend)
    return list(chosen.values())


def overview(trends: list[Trend]) -> str:
    trends = deciding(trends)
    span = format_duration(max(trend.until - trend.since for trend in trends))
    parts = [
        f"{subject(trend)} {shape} (+{amount(trend.per_hour, trend.unit)} an hour)"
        + (f" on {trend.replica}" if trend.replica else "")
        for shape in ("growing", "slowing")
        for trend in trends
        if trend.shape == shape
    ]
    if rest := len(trends) - len(parts):
        parts.append(f"no steady growth in {rest}{' other' * bool(parts)} series")
    text = f"Trends over {span}: {'; '.join(parts)}."
    return f"{text} {API_ONLY}" if any(trend.from_metrics for trend in trends) else text
