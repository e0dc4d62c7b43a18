"""The time to first token over a whole run, in few enough points to send every second."""

from chaos import events
from chaos.core.run_view import FirstTokenChart
from chaos.report.marks import Marks
from chaos.util.histogram import Histogram

MAX_POINTS, _MAX_MARKS = 200, 200


class FirstTokenSeries:
    def __init__(self) -> None:
        self._marks = Marks()
        self._began: float | None = None
        # Seconds to a point. It doubles whenever there are too many.
        self._width = 2.0
        self._points: dict[int, Histogram] = {}

    def observe(self, event: events.Event) -> None:
        self._marks.observe(event)
        if isinstance(event, events.LoadStarted) and self._began is None:
            self._began = event.at
        elif isinstance(event, events.Tally) and self._began is not None:
            while (place := int((event.at - self._began) / self._width)) >= MAX_POINTS:
                narrow, self._points, self._width = self._points, {}, 2 * self._width
                for old, samples in narrow.items():
                    self._points.setdefault(old // 2, Histogram()).merge(samples)
            self._points.setdefault(place, Histogram()).merge(event.first_token)

    def since_start(self, at: float) -> float:
        return round(max(0.0, at - (self._began or at)), 1)

    def chart(self, now: float) -> FirstTokenChart:
        places = sorted(self._points)
        p50, p99 = ([self._points[n].quantile(share) for n in places] for share in (0.5, 0.99))
        marks = sorted(self._marks.until(now), key=lambda mark: mark.began)[-_MAX_MARKS:]
        return FirstTokenChart(
            [place * self._width for place in places],
            p50,
            p99,
            [(m.kind, self.since_start(m.began), self.since_start(m.ended)) for m in marks],
        )
