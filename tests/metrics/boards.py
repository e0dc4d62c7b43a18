"""Runs the dashboards' queries as Grafana would."""

import json
import math
import re
import time

from tests.harness import ROOT

BOARDS = {path.stem: json.loads(path.read_text()) for path in ROOT.glob("dashboards/*.json")}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def queries():
    """Those of every panel and every Prometheus annotation, each with its title."""
    for name, board in BOARDS.items():
        for panel in panels(board):
            yield from ((name, panel["title"], target) for target in panel["targets"])
        for note in board["annotations"]["list"]:
            if note["datasource"]["type"] == "prometheus":
                yield name, note["name"], note["target"] | {"legendFormat": note["titleFormat"]}


class View:
    """The dashboards over a time range, with each variable at its first choice."""

    def __init__(self, prometheus, since, until=None):
        self._prometheus = prometheus
        self._since, self._until = math.floor(since), until or time.time()
        self.variables = {
            "__range": f"{math.ceil(self._until - self._since)}s",
            "__interval": "1s",
            "__rate_interval": "4s",
        }
        for board in BOARDS.values():
            for variable in board["templating"]["list"]:
                if variable["type"] == "query":
                    self.variables[variable["name"]] = self._first_choice(variable)

    def of(self, board, title):
        """Each legend of the panel or annotation, with its finite values."""
        shown = {}
        for *where, target in queries():
            if where == [board, title]:
                shown |= self.run(target)
        return shown

    def answer(self):
        """The words of the verdict's panel."""
        panel = panels(BOARDS["overview"])[0]
        settings = panel["fieldConfig"]["defaults"]
        for (value,) in self.run(panel["targets"][0]).values():
            return settings["mappings"][0]["options"][f"{value:g}"]["text"]
        return settings["noValue"]

    def run(self, target):
        query = self._filled(target["expr"])
        if target.get("instant"):
            data = self._prometheus.ask("query", query=query, time=self._until)
        else:
            span = {"start": self._since, "end": math.ceil(self._until), "step": 1}
            data = self._prometheus.ask("query_range", query=query, **span)
        shown = {}
        for series in data["result"]:
            values = [float(value) for _, value in series.get("values") or [series["value"]]]
            legend = _legend(target["legendFormat"], series["metric"])
            assert legend not in shown, f"Two series are called {legend!r}: {query}"
            shown[legend] = list(filter(math.isfinite, values))
        return {legend: values for legend, values in shown.items() if values}

    def _first_choice(self, variable):
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": self._filled(selector)}
        choices = self._prometheus.ask(f"label/{label}/values", **match)
        assert choices, f"${variable['name']} has nothing to choose from"
        return variable["allValue"] if variable["includeAll"] else max(choices)

    def _filled(self, query):
        return re.sub(r"\$(\w+)", lambda found: self.variables[found[1]], query)


def _legend(form, labels):
    return re.sub(r"\{\{(\w+)\}\}", lambda found: labels.get(found[1], ""), form).strip()
