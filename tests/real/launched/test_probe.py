"""The task and step faults that lose the server."""

import pytest

from chaos.events import OutageSignal
from chaos.store.journal import read_journal
from tests.harness import soak

pytestmark = [pytest.mark.vllm, pytest.mark.full]
FAULTS = [
    'name = "step-illegal-access"',
    'name = "step-out-of-memory"',
    'name = "raise-in-step"\nexception = "ZeroDivisionError"',
    'name = "cancel-output-handler"',
    'name = "hang-step"\npermanent = true',
]


def test_each_lethal_fault_takes_effect_and_is_judged(tmp_path):
    faults = (f'[[faults]]\n{text}\nat = "{2 * at}s"\n' for at, text in enumerate(FAULTS, 1))
    (tmp_path / "probe.toml").write_text("".join(faults))
    load = ["--workloads", "chat", "--users", "4", "--duration", "14s", "--stall-timeout", "8s"]
    run = soak(tmp_path, "probe.toml", *load, "--standin", timeout=2400)

    assert list(run.verdict["faults"].values()) == [1] * len(FAULTS), run.output
    assert run.totals["engine_deaths"] == run.totals["injected_deaths"] == len(FAULTS) - 1
    signs = [e for e in read_journal(run.folder / "journal.sqlite") if isinstance(e, OutageSignal)]
    causes = [sign.incident.root_cause for sign in signs if sign.kind == "log"][:3]
    assert [cause.known or cause.type for cause in causes] == [
        "cuda-illegal-access",
        "out-of-memory",
        "ZeroDivisionError",
    ]
    # Defects of vLLM 0.36.0.
    assert run.signatures("error") == {
        "aftermath:clients-left-hanging@cancel-output-handler",
        "aftermath:clients-left-hanging@hang-step",
        "aftermath:health-lies@hang-step",
    }, run.output
    without_cause = {each for each in run.signatures() if each.startswith("root-cause")}
    assert without_cause == {"root-cause:missing@cancel-output-handler"}


def test_it_reaches_worker_processes_and_several_api_servers(tmp_path):
    faults = ["--faults", "cancel-request-task,step-illegal-access"]
    load = ["--workloads", "chat", "--users", "4", "--duration", "16s"]
    server = ["vllm", "serve", "--distributed-executor-backend", "mp", "--api-server-count", "2"]
    run = soak(tmp_path, *faults, *load, "--standin", "--", *server, timeout=1200)

    assert run.status == 0, run.output
    assert run.totals["injected_deaths"] == 1
    assert "task:non-streamed-not-aborted@cancel-request-task" in run.signatures()
    assert not any(each.startswith("root-cause") for each in run.signatures())
