"""The task and step faults that real vLLM lives through."""

import pytest

from chaos.events import FaultEnded, ProbeSample, VictimFate
from chaos.store.journal import read_journal
from tests.harness import soak

pytestmark = pytest.mark.vllm
FAULTS = [
    'name = "cancel-request-task"\nstreamed = true',
    'name = "cancel-stream-task"',
    'name = "raise-in-send"',
    'name = "cancel-request-task"',
    'name = "block-loop"\nlasts = "2s"',
    'name = "slow-step"\nlasts = "2s"',
    'name = "hang-step"\nlasts = "2s"',
]


def test_each_harmless_fault_takes_effect_and_harms_nobody_else(vllm, tmp_path):
    if vllm.probe_dir is None:
        pytest.skip("needs a server with the probe")
    faults = (f'[[faults]]\n{text}\nat = "{at}s"\n' for at, text in enumerate(FAULTS, 1))
    (tmp_path / "probe.toml").write_text("".join(faults))
    sight = ["--url", vllm.url, "--server-log", vllm.log, "--probe-dir", vllm.probe_dir]
    load = ["--workloads", "chat", "--users", "4", "--duration", "32s", "--seed", "1"]
    run = soak(tmp_path, "probe.toml", *sight, *load, "--allow-disruption", timeout=300)

    assert run.status == 0, run.output
    events = list(read_journal(run.folder / "journal.sqlite"))
    assert [e.took_effect for e in events if isinstance(e, FaultEnded)] == [True] * len(FAULTS)
    fates = [event for event in events if isinstance(event, VictimFate)]
    assert [fate.client_got for fate in fates if fate.client_got in (None, "HTTP 200")] == []
    # Whether this one shows is up to the server's garbage collector.
    certain = run.signatures() - {"task:streamed-not-aborted@raise-in-send"}
    # A defect of vLLM 0.36.0, which streamed requests do not have.
    assert certain == {"task:non-streamed-not-aborted@cancel-request-task"}, run.output
    assert fates[-1].tokens_after > 0
    assert max(event.lag for event in events if isinstance(event, ProbeSample)) > 1
    totals = run.totals
    assert totals["failed"] == totals["excused"] == totals["engine_deaths"] == 0
    assert totals["cancelled_errors"] == 2
