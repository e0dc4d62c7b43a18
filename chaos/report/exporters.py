"""Where a run's figures go while it lasts: Prometheus, and Grafana if asked."""

from contextlib import ExitStack
from functools import partial

from chaos.core.options import Options
from chaos.evaluate.evaluator import Evaluator
from chaos.events import Event
from chaos.faults import FAULTS
from chaos.report.grafana.annotator import Annotator
from chaos.report.meters import RunMeters
from chaos.report.prometheus import Exporter
from chaos.report.run_metrics import metrics_of, run_name


class Exporters:
    def __init__(
        self, evaluator: Evaluator, meters: RunMeters, name: str, options: Options, parts: ExitStack
    ) -> None:
        """`name` is that of the run folder. `observe` must listen to every server's recorder."""
        self._meters, self._annotator = meters, None
        if options.grafana_url is not None:
            self._annotator = Annotator(
                options.grafana_url,
                evaluator,
                lambda: run_name(name, evaluator.replicas[0].history.started),
            )
            parts.callback(self._annotator.close)
        # Locust's web UI has a button for each.
        on_demand = [fault.name for fault in FAULTS] if options.from_locust else []
        read = partial(metrics_of, evaluator, meters, name, on_demand)
        exporter = Exporter(read, options.metrics_host, options.metrics_port)
        parts.callback(exporter.close)
        self.url, self.linger = exporter.url, exporter.linger

    def observe(self, event: Event) -> None:
        self._meters[event.replica].observe(event)
        if self._annotator:
            self._annotator.observe(event)
