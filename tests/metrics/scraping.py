"""Reading an exposition."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


class Samples:
    def __init__(self, families):
        self.all = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that match, or None if none does."""
        found = [
            sample.value
            for sample in self.all
            if sample.name == f"vllm_chaos_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None

    def series(self, suffix=""):
        named = (sample for sample in self.all if sample.name.endswith(suffix))
        return {(sample.name, *sorted(sample.labels.items())) for sample in named}


def scrape(url, headers=None):
    text = httpx.get(url, headers=headers, trust_env=False, timeout=30).raise_for_status().text
    return Samples(text_string_to_metric_families(text))


def metrics_url(run):
    run.wait_for("/metrics")
    return re.search(r"http://\S+/metrics", run.output)[0]
