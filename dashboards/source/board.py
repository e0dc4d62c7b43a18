"""What the dashboards share: variables, annotations and links."""

from collections.abc import Mapping
from typing import cast

from grafana_foundation_sdk.builders import dashboard, prometheus
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

from chaos.report.grafana.annotator import TAG
from dashboards.source.panels import PROMETHEUS, Panels
from dashboards.source.promql import FAULT_WAS_ACTIVE, UNPLANNED, of_run, ours, steps, summed

Rows = Mapping[str, Panels]
# Grafana would otherwise return the newest hundred.
_MAX_POSTED = 1000


def board(
    name: str, title: str, about: str, rows: Rows, *variables: dashboard.QueryVariable
) -> model.Dashboard:
    siblings = dashboard.DashboardLink(TAG).type(model.DashboardLinkType.DASHBOARDS).tags([TAG])
    runs = choice("run", "Run", "vllm_chaos_run_info", "run")
    builder = (
        dashboard.Dashboard(f"vLLM chaos: {title}")
        .uid(f"vllm-chaos-{name}")
        .description(about)
        .tags([TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
        # A run's name starts with its time, so the newest comes first.
        .with_variable(runs.sort(model.VariableSort.ALPHABETICAL_DESC))
        .with_variable(several("replica", "Replica", of_run("server_up"), "replica"))
        .annotations(_annotations())
    )
    for variable in variables:
        builder.with_variable(variable)
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading))
        for panel in panels:
            builder.with_panel(panel)
    built = builder.build()
    for number, part in enumerate(built.panels or (), 1):
        part.id_val = number
    # The SDK would tuck these away in a menu.
    for control in (*(built.links or ()), *(built.annotations.list_val or ())):
        vars(control)["placement"] = None
    for each in built.templating.list_val or ():
        each.refresh = each.refresh or model.VariableRefresh.ON_DASHBOARD_LOAD
    return built


def choice(name: str, title: str, selector: str, label: str) -> dashboard.QueryVariable:
    query = f"label_values({selector}, {label})"
    return (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(PROMETHEUS)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def several(name: str, title: str, selector: str, label: str) -> dashboard.QueryVariable:
    everything = model.VariableOption(selected=True, text="All", value="$__all")
    variable = choice(name, title, selector, label).multi(True)
    return variable.include_all(True).all_value(".+").current(everything)


def _annotations() -> list[Builder[model.AnnotationQuery]]:
    """Grafana draws a region for each stretch of values above zero."""
    deaths = steps(ours("engine_deaths_total", UNPLANNED), "replica, cause")
    # The zero draws nothing. It tells a quiet run from a query that is broken.
    died = f"({deaths} > 0) or on () sum({deaths})"
    down = summed(ours("server_down", UNPLANNED), "replica")
    posted = (
        dashboard.AnnotationQuery()
        .name("Posted by the soak")
        .datasource(DataSourceRef(type_val="grafana", uid="-- Grafana --"))
        .icon_color("blue")
        .enable(False)
    )
    by_tags = dashboard.AnnotationTarget().type("tags").tags([TAG, "run:$run"]).limit(_MAX_POSTED)
    return [
        _regions("Faults", FAULT_WAS_ACTIVE, "{{fault}}", "orange"),
        _regions("Unplanned deaths", died, "Engine death: {{cause}}", "red"),
        _regions("Unplanned downtime", down, "Down", "purple"),
        posted.target(cast(Builder[Dataquery], by_tags)),
    ]


def _regions(name: str, expression: str, title: str, colour: str) -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(PROMETHEUS)
        .icon_color(colour)
        # Older releases read the first, and newer ones the second.
        .expr(expression)
        .target(prometheus.Dataquery().ref_id("Anno").expr(expression))
        .title_format(title)
        .text_format("Replica {{replica}}")
    )
