import pytest

from chaos.config.overrides import override
from chaos.config.scenario_file import load_scenario
from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.util.errors import UsageError

MINE = """
extends = "release"
duration = "2h"
workloads = { chat = 9 }
faults = [{ name = "kill-api", at = "50%" }]
waivers = [{ signature = "exit-status-0", reason = "Restarted." }]
gate = { recovery = "5m" }
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "release.toml").write_text(MINE)
    return str(tmp_path / "release.toml")


def test_it_changes_what_it_names_and_keeps_the_rest(mine):
    base, scenario = load_scenario("release"), load_scenario(mine)
    assert (scenario.duration, scenario.users, scenario.stages) == (7200, base.users, base.stages)
    weights = [{one.name: one.weight for one in each.workloads} for each in (base, scenario)]
    assert weights[1] == weights[0] | {"chat": 9}
    assert len(scenario.faults) == len(base.faults)
    assert [one.at for one in scenario.faults if one.name == "kill-api"] == [["50%"]]


def test_a_file_extends_a_file_and_each_keeps_its_own_paths(mine, tmp_path):
    (tmp_path / "release.toml").write_text(MINE + 'client = { ca_file = "ca.pem" }')
    (tmp_path / "team").mkdir()
    (tmp_path / "team/night.toml").write_text(
        'extends = "../release.toml"\nfaults = []\ngate = { first_token = "2s" }\n'
        'client = { model = "m" }\nwaivers = [{ signature = "leak:*", reason = "Slow." }]'
    )
    scenario = load_scenario(str(tmp_path / "team/night.toml"))
    assert (scenario.gate.recovery, scenario.gate.first_token, scenario.faults) == (300, 2, [])
    assert scenario.client.ca_file == str(tmp_path / "ca.pem")
    assert [waiver.signature for waiver in scenario.waivers] == ["exit-status-0", "leak:*"]


def test_what_only_the_built_in_names_may_still_be_skipped(mine):
    options = {"scenario": mine, "url": "http://127.0.0.1:1"}
    names = settings_from(Options(**options)).names
    assert (names("fault", "kill-api"), names("fault", "kill-worker")) == (True, False)
    assert (names("workload", "chat"), names("workload", "tools")) == (True, False)
    assert settings_from(Options(**options, faults="kill-worker")).names("fault", "kill-worker")


@pytest.mark.parametrize(
    ("value", "message"),
    [('"relaese"', "release"), ('"a.toml"', "extends itself"), ('["smoke"]', "Name one scenario")],
)
def test_a_wrong_base_is_refused(tmp_path, value, message):
    (tmp_path / "a.toml").write_text(f"extends = {value}")
    with pytest.raises(UsageError, match=f"a.toml: .*{message}"):
        load_scenario(str(tmp_path / "a.toml"))


def test_waive_adds_to_the_scenarios_waivers_once(mine):
    written, options = load_scenario(mine), Options(waive=["hang=Being fixed."])
    once = override(written, written, options)
    assert [waiver.signature for waiver in once.waivers] == ["exit-status-0", "hang"]
    assert override(once, once, options).waivers == once.waivers
