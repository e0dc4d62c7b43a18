"""The kinds of panel. Each takes its queries as {legend: expression}."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as looks
from grafana_foundation_sdk.models import dashboard as model

from dashboards.source.promql import quantile

PROMETHEUS = looks.DataSourceRef(type_val="prometheus", uid="${datasource}")
NOT_OBSERVED = "Not observed"

Queries = Mapping[str, str]
Panels = Sequence[Builder[model.Panel]]
Panel = TypeVar("Panel", stat.Panel, timeseries.Panel, bargauge.Panel, statetimeline.Panel)


def number(
    title: str, about: str, queries: Queries, unit: str = "short", bad: str | None = "red"
) -> stat.Panel:
    """`bad` is the colour of anything above zero, or None if that is no news."""
    # With no data a panel takes the first colour, which must not be green.
    colours = _thresholds("text", (0, "green"), (1, bad)) if bad else _thresholds("text")
    named = looks.BigValueTextMode.VALUE_AND_NAME
    return (
        _filled(stat.Panel(), title, about, queries, unit, instant=True)
        .span(3)
        .height(5)
        .thresholds(colours)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .graph_mode(looks.BigValueGraphMode.NONE)
        .text_mode(named if len(queries) > 1 else looks.BigValueTextMode.VALUE)
        .reduce_options(_last())
    )


def names(title: str, about: str, queries: Queries) -> stat.Panel:
    """Shows the legends, for series whose labels are their content."""
    panel = number(title, about, queries, "none", None).text_mode(looks.BigValueTextMode.NAME)
    return panel.span(12).height(3)


def bars(title: str, about: str, queries: Queries, unit: str = "short") -> bargauge.Panel:
    (legend,) = queries
    return (
        _filled(bargauge.Panel(), title, about, queries, unit, instant=True)
        # Or a single bar would have no name.
        .display_name(re.sub(r"\{\{(\w+)\}\}", r"${__field.labels.\1}", legend))
        .min(0)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue"))
        .display_mode(looks.BarGaugeDisplayMode.BASIC)
        .value_mode(looks.BarGaugeValueMode.TEXT)
        .orientation(looks.VizOrientation.HORIZONTAL)
        .reduce_options(_last())
    )


def graph(title: str, about: str, queries: Queries, unit: str = "short") -> timeseries.Panel:
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(looks.LegendDisplayMode.LIST)
        .placement(looks.LegendPlacement.BOTTOM)
    )
    return (
        _filled(timeseries.Panel(), title, about, queries, unit, instant=False)
        .min(0)
        .fill_opacity(8)
        .span_nulls(False)
        .legend(legend)
        .tooltip(common.VizTooltipOptions().mode(looks.TooltipDisplayMode.MULTI))
    )


def latency(title: str, about: str, buckets: str) -> timeseries.Panel:
    queries = {f"p{percent}": quantile(percent / 100, buckets) for percent in (50, 95, 99)}
    return graph(title, f"{about} Estimated from vLLM's buckets.", queries, "s")


def states(
    title: str, about: str, queries: Queries, meanings: Mapping[int, tuple[str, str]]
) -> statetimeline.Panel:
    return (
        _filled(statetimeline.Panel(), title, about, queries, "none", instant=False)
        .mappings(mapped(meanings))
        # Under the default, thresholds, Grafana would replace the values by ranges.
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .merge_values(True)
        .row_height(0.8)
        .show_value(looks.VisibilityMode.AUTO)
        .legend(common.VizLegendOptions().show_legend(False))
    )


def mapped(meanings: Mapping[int, tuple[str, str]]) -> list[model.ValueMapping]:
    """Each value's text and colour."""
    options = {
        str(value): model.ValueMappingResult(text, colour, index=index)
        for index, (value, (text, colour)) in enumerate(meanings.items())
    }
    return [model.ValueMap(options)]


def coloured(panel: timeseries.Panel, colours: Mapping[str, str]) -> timeseries.Panel:
    for legend, colour in colours.items():
        fixed = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})
        panel.override_by_name(legend, [fixed])
    return panel


def _filled(
    panel: Panel, title: str, about: str, queries: Queries, unit: str, instant: bool
) -> Panel:
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target((query.instant() if instant else query.range()).datasource(PROMETHEUS))
    return (
        panel.title(title)
        .description(about)
        .datasource(PROMETHEUS)
        .unit(unit)
        .no_value(NOT_OBSERVED)
        .span(8)
        .height(8)
    )


def _thresholds(first: str, *steps: tuple[float, str]) -> dashboard.ThresholdsConfig:
    every = [model.Threshold(None, first), *(model.Threshold(*step) for step in steps)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(every)


def _last() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"]).values(False)
