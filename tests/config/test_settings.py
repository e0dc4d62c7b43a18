import pytest

from chaos.config.secrets import hide_keys
from chaos.config.settings import settings_from
from chaos.core.options import Options
from chaos.util.errors import UsageError

URL, KEY = "http://127.0.0.1:1", "sk-very-secret"
MINE = """duration = "1h"
users = 4
seed = 9
[workloads]
chat = 3
[[faults]]
name = "kill-engine"
at = "10m"
[timeouts]
stall = "5s"
[client]
headers = { X-Team = "a", X-Kept = "1" }
extra_body = { priority = 1, kept = true }
"""


def settings(env=None, **options):
    return settings_from(Options(**{"url": URL} | options), env or {})


def weights(scenario):
    return {choice.name: choice.weight for choice in scenario.workloads}


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.toml").write_text(MINE)
    return str(tmp_path / "mine.toml")


def test_options_override_a_scenario_and_keep_the_rest(mine):
    result = settings(
        scenario=mine,
        duration="2h",
        seed=0,
        workloads="chat, completions = 0.5",
        faults="disconnect-fin,kill-engine",
        connect_timeout="1s",
        header=["x-team: b:c"],
        extra_body='{"priority": 2}',
    )
    scenario = result.scenario
    assert (scenario.duration, scenario.users, scenario.seed) == (7200, 4, 0)
    assert weights(scenario) == {"chat": 3, "completions": 0.5}
    faults = [(fault.name, fault.at) for fault in scenario.faults]
    assert faults == [("disconnect-fin", []), ("kill-engine", ["10m"])]
    assert (scenario.timeouts.connect, scenario.timeouts.first_token_limit) == (1, 20)
    assert result.endpoint.headers == {"x-team": "b:c", "x-kept": "1"}
    assert scenario.client.extra_body == {"priority": 2, "kept": True}


def test_defaults():
    result = settings()
    assert (result.scenario.duration, result.scenario.users) == (600, 16)
    assert (result.names_faults, result.names_workloads) == (False, False)
    assert len({settings().scenario.seed for _ in range(3)}) > 1
    assert settings(faults="none").scenario.faults == []


def test_the_only_workload_of_a_built_in_scenario_must_do_its_job():
    assert settings(scenario="cancel-scope").names_workloads
    assert not settings(scenario="cancelled-error").names_workloads


def test_locust_runs_its_own_mix_until_stopped_unless_a_scenario_is_named(mine):
    from_locust = {"from_locust": True, "locustfile_mix": {"completions": 1.0}}
    plain = settings(**from_locust).scenario
    assert (plain.duration, weights(plain)) == (None, {"completions": 1})
    named = settings(scenario=mine, **from_locust).scenario
    assert (named.duration, weights(named)) == (3600, {"chat": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration": "72"}, "--duration: '72' is not a duration. Add a unit"),
        ({"stall_timeout": "5 sec"}, '--stall-timeout: .* Did you mean "5s"'),
        ({"users": 0}, "--users: Expected a whole number >= 1"),
        ({"rate": float("nan")}, "--rate: Expected a number"),
        ({"seed": 2**70}, "--seed: Expected a whole number"),
        ({"model": ""}, "--model: Expected text"),
        ({"model": "\udcff"}, "can't be stored"),
        ({"workloads": " ,"}, "--workloads is empty. Choose from: boundary"),
        ({"workloads": "own"}, "The workload own needs --prompts FILE, or file"),
        ({"workloads": "chat=lots"}, "--workloads chat.weight: Expected a number"),
        ({"faults": "disconect-fin"}, "Did you mean 'disconnect-fin'"),
        ({"extra_body": "{'a': 1}"}, "--extra-body must be a JSON object"),
        ({"extra_body": "[]"}, "--extra-body must be a JSON object"),
        ({"extra_body": "[" * 100_000}, "--extra-body must be a JSON object"),
        ({"extra_body": '{"a": NaN}'}, "which JSON lacks"),
        ({"header": ["Content-Length: 1"]}, "set by the client itself"),
        ({"ca_file": "missing.pem"}, "missing.pem can't be used: No such file"),
        ({"ca_file": __file__}, "can't be used: .*certificate"),
        ({"url": None}, "Name a server"),
        ({"server_command": ["vllm"], "pid": 7}, "are for --url"),
        ({"server_command": ["python"], "standin": True}, "must start with `vllm serve`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_names_itself_and_the_fix(options, message):
    with pytest.raises(UsageError, match=message):
        settings(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINE.replace('"1h"', '"5m"'), "kill-engine is due at 10m, but the run lasts 5m"),
        ('[[faults]]\nname = "disconnect-fin"\nshare = 0.6\n' * 2, "add up to 1.2"),
        ("[client.extra_body]\nday = 2024-01-01", "holds a date"),
    ],
    ids=["late fault", "shares", "date"],
)
def test_a_scenario_at_odds_with_itself(tmp_path, text, message):
    (tmp_path / "odd.toml").write_text(text)
    with pytest.raises(UsageError, match=f"odd.toml: .*{message}"):
        settings(scenario=str(tmp_path / "odd.toml"))


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({"VLLM_API_KEY": f"{KEY}\n", "OPENAI_API_KEY": "another"}, {}),
        ({"VLLM_API_KEY": "", "OPENAI_API_KEY": KEY}, {}),
        ({"VLLM_API_KEY": "another", "MINE": KEY}, {"api_key_env": "MINE"}),
        ({"VLLM_API_KEY": "another"}, {"server_command": ["vllm", "serve", f"--api-key={KEY}"]}),
        ({"VLLM_API_KEY": "another"}, {"header": [f"Authorization: Bearer {KEY}"]}),
    ],
)
def test_the_api_key_is_found_and_redacted(env, options):
    result = settings(env, **options)
    assert result.endpoint.headers == {"authorization": f"Bearer {KEY}"}
    assert result.redactor.text(f"got {KEY}") == "got [redacted]"


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({}, {"api_key_env": KEY}),
        ({"VLLM_API_KEY": f"{KEY}\nmore"}, {}),
        ({"VLLM_API_KEY": f"“{KEY}”"}, {}),
        ({}, {"header": [f"Bearer {KEY}"]}),
        ({}, {"header": [f"Authorization Bearer {KEY}:x"]}),
        ({}, {"extra_body": f'{{"key": {KEY}}}'}),
        ({}, {"url": f"http://me:{KEY}@127.0.0.1:1"}),
        ({}, {"url": f"{URL}?key={KEY}"}),
    ],
)
def test_errors_never_repeat_the_key(env, options):
    with pytest.raises(UsageError) as raised:
        settings(env, **options)
    assert KEY not in str(raised.value)


def test_keys_in_a_command_are_hidden_however_short():
    command = ["vllm", "--api-key", "a", "b==", "--hf-token=c=d", "--port", "1"]
    hidden = ["vllm", "--api-key", "[redacted]", "[redacted]", "--hf-token=[redacted]"]
    assert hide_keys(command) == [*hidden, "--port", "1"]


def test_a_launched_server_gets_a_free_port():
    result = settings(url=None, server_command=["vllm", "serve", "--port", "{port}"])
    assert result.endpoint.url == f"http://127.0.0.1:{int(result.command[-1])}"
