"""Bundles that no run made."""

import json

from chaos.checks.base import Finding
from chaos.core.recorded_request import RecordedRequest
from chaos.store.bundle import Bundle, Environment, write_bundle
from chaos.store.migration import upgrade_finding
from chaos.util.text import Redactor
from chaos.wire import Profile
from tests.mock.harness import COMPLETIONS


def flight(index, body, path=COMPLETIONS, started=-1.0, seconds=0.5, turn=0, **fields):
    fields = {"workload": "chat", "ended": started + seconds, "symptom": "ok"} | fields
    text = json.dumps({"model": "mock", **body})
    return RecordedRequest(
        name=f"1-0-{index}-{turn}", path=path, body=text, started=started, **fields
    )


def bundle(signature, *flights, **fields):
    check = "engine-death" if signature.startswith("engine_death") else signature.partition(":")[0]
    return Bundle(
        finding=upgrade_finding(Finding(signature, check, "error", "It went wrong.", 1, 0, 0)),
        environment=Environment("1", "3.11", "Linux", "http://127.0.0.1:1", "0.35.0", []),
        requests=500,
        profile=Profile("mock", deterministic=True),
        flights=list(flights),
        **fields,
    )


def saved(folder, made):
    write_bundle(folder / "made.json", made, Redactor())
    return folder / "made.json"
