"""Gathers samples into Prometheus families."""

from collections.abc import Collection, Mapping
from typing import Any

from prometheus_client.core import Metric

from chaos.util.histogram import BOUNDS, Histogram

# One value, or one for each label value or tuple of them. None is not observed, and is left out.
MetricValues = float | None | Mapping[Any, float | None]


class Sheet:
    def __init__(self, **labels: str) -> None:
        """`labels` go on every sample."""
        self._labels = labels
        self._families: dict[str, Metric] = {}

    def within(self, **labels: str) -> "Sheet":
        """A view that adds more labels."""
        view = Sheet(**self._labels, **labels)
        view._families = self._families
        return view

    def families(self) -> list[Metric]:
        return [family for family in self._families.values() if family.samples]

    def counter(self, name: str, text: str, series: MetricValues, *labels: str) -> None:
        self._fill(self._family(name, text, "counter"), "_total", series, labels)

    def gauge(self, name: str, text: str, series: MetricValues, *labels: str) -> None:
        self._fill(self._family(name, text, "gauge"), "", series, labels)

    def histogram(
        self, name: str, text: str, histogram: Histogram, bounds: Collection[float] = BOUNDS
    ) -> None:
        """`bounds` are some of those that every Histogram has."""
        family, totals = self._family(name, text, "histogram"), histogram.at_most(bounds)
        buckets = {str(float(bound)): total for bound, total in zip(bounds, totals, strict=True)}
        self._fill(family, "_bucket", buckets | {"+Inf": histogram.samples}, ("le",))
        self._fill(family, "_count", histogram.samples, ())
        self._fill(family, "_sum", histogram.seconds, ())

    def _family(self, name: str, text: str, kind: str) -> Metric:
        if name not in self._families:
            self._families[name] = Metric(f"vllm_chaos_{name}", text, kind)
        return self._families[name]

    def _fill(
        self, family: Metric, suffix: str, series: MetricValues, names: tuple[str, ...]
    ) -> None:
        for key, value in series.items() if isinstance(series, Mapping) else [((), series)]:
            if value is not None:
                words = map(_spelled, key if isinstance(key, tuple) else (key,))
                labels = self._labels | dict(zip(names, words, strict=True))
                family.add_sample(family.name + suffix, labels, float(value))


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
