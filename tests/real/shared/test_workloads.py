"""Every workload against real vLLM. It may find only the defects in docs/vllm-defects.md."""

import json
import re
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import pytest

from tests.harness import ROOT, soak
from tests.mock.harness import Client
from tests.workloads.driver import fit_of

pytestmark = pytest.mark.vllm
MIX = "chat,completions,tools=3,responses=2,sampling=2,structured=2,pressure,boundary=2,twins=2,own"


def confirmed_signatures():
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/vllm-defects.md").read_text(), re.MULTILINE)
    return [signature for row in rows for signature in re.findall("`(.*?)`", row)]


def unconfirmed(run):
    known = confirmed_signatures()
    return {s for s in run.signatures() if not any(fnmatchcase(s, each) for each in known)}


@pytest.fixture
def client(vllm_url):
    address = urlsplit(vllm_url)
    return Client(address.port, address.hostname)


def test_the_trials_find_what_the_stand_in_offers(client):
    _, fit = fit_of(client, knows_context=False)
    expected = {"reasoning", "unparsed-reasoning", "responses-reasoning", "guided-fields"}
    assert set(fit.lacks) == expected
    assert (fit.max_logprobs, fit.raw_logits) == (20, False)
    assert fit.context_length > 2048


def test_all_workloads_find_only_confirmed_defects(vllm_url, tmp_path):
    turns = [{"from": "human", "value": text} for text in ("Name a river.", "And another?")]
    (tmp_path / "mine.json").write_text(json.dumps([{"conversations": turns}]))
    scenario = '[server]\ndeterministic = true\n[workloads.own]\nfile = "mine.json"\n'
    scenario += '[[faults]]\nname = "disconnect-rst"\nshare = 0.1\n'
    (tmp_path / "all.toml").write_text(scenario)
    options = ["--workloads", MIX, "--duration", "25s", "--seed", "1", "--allow-disruption"]
    run = soak(tmp_path, "all.toml", "--url", vllm_url, *options, timeout=300)

    assert unconfirmed(run) == set(), run.output
    assert "never did its job" not in run.output
    assert run.totals["engine_deaths"] == 0
    assert min(run.totals["ok"], run.totals["rejected"], run.totals["abandoned"]) > 0


def test_pressure_forces_preemption_which_changes_no_answer(vllm_url, client, tmp_path):
    before = client.metric("num_preemptions_total")
    (tmp_path / "same.toml").write_text("[server]\ndeterministic = true\n")
    options = ["--workloads", "pressure=2,twins", "--users", "48", "--duration", "12s"]
    options += ["--seed", "1", "--allow-disruption"]
    run = soak(tmp_path, "same.toml", "--url", vllm_url, *options, timeout=300)

    assert unconfirmed(run) == set(), run.output
    assert client.metric("num_preemptions_total") > before
