import os

import pytest

from chaos.config.scenario_file import LARGEST_FILE, built_in_names, load_scenario
from chaos.faults import FAULTS
from chaos.util.errors import UsageError

GOOD = """description = "Größe"
duration = "1h30m"
users = 4
[workloads]
chat = 3
completions = { weight = 2 }
[[faults]]
name = "kill-engine"
at = "50%"
[client]
ca_file = "ca.pem"
"""
KILL, FIN = '[[faults]]\nname = "kill-engine"\n', '[[faults]]\nname = "disconnect-fin"\n'
MISTAKES = [
    ('durration = "1h"', "durration: Unknown key. Did you mean 'duration'?"),
    ('Duration = "1h"', "Duration: Unknown key. Did you mean 'duration'?"),
    ("duration = 90", """duration: '90' is not a duration. Add a unit, as in "90s\""""),
    ('duration = "2 hours"', """duration: '2 hours' is not a duration. Did you mean "2h"?"""),
    ('duration = "0s"', "duration: The duration must be above zero."),
    ("duration = 90s", "(at line 1, column 14). Text and durations need straight quotes"),
    ("duration = “90s”", "need straight quotes"),
    ("users: 4", "Write each setting as key = value."),
    ("users = 1\nusers = 2", "Write each key once"),
    (r'plugins = ["C:\Users"]', "'single quotes'"),
    (r'plugins = ["a\u0000"]', "plugins: Put a path"),
    ('plugins = ["~nobody-here/a.py"]', "is not a file"),
    ('users = "4"', "users: Expected a whole number, got text. Write it without quotes."),
    ("users =\xa04", "invisible character (U+00A0)"),
    ("```toml\nusers = 4\n```", "Remove the lines of backticks."),
    ("# users = 4", "It holds no settings."),
    ("users = 0", "users: Expected a whole number >= 1."),
    ("rate = nan", "rate: Expected a number"),
    ("seed = -1", "seed: Expected a whole number >= 0."),
    ('stall = "1s"', "stall: Unknown key. This key belongs under [timeouts]."),
    ('[timeouts]\nstal = "1s"', "timeouts.stal: Unknown key. Did you mean 'stall'?"),
    ("[timeouts]\nusers = 4", "timeouts.users: Unknown key. This key belongs above the first"),
    ("[workloads]\nchat = 1\nusers = 4", "workloads.users: Unknown key. This key belongs above"),
    ("[workloads]\nchta = 1", "workloads.chta: There is no workload named 'chta'. Did you mean"),
    ("[workloads]\nchat = 0", "workloads.chat.weight: Expected a number > 0"),
    ("[workloads.chat]\nwieght = 1", "workloads.chat.wieght: Unknown key. Did you mean 'weight'?"),
    ('workloads = ["chat"]', "workloads: Write a [workloads] table of weights"),
    ('[faults]\nname = "kill-engine"', "faults: Write a [[faults]] table"),
    ("[[faults]]\nshare = 0.1", "faults[0].name: This key is required"),
    ('[[faults]]\nname = "kill_engine"', "Did you mean 'kill-engine'?"),
    (KILL + 'at = "150%"', "faults[0].at[0]: '150%' is not a share of the run"),
    (KILL + 'evry = "1m"', "faults[0].evry: Unknown key. Did you mean 'every'?"),
    (KILL + 'duration = "1m"', "faults[0].duration: Unknown key. A fault's own duration is"),
    (KILL + "share = 0.5", "faults[0] (kill-engine): This fault has no `share`."),
    (FIN + "share = 5", "faults[0].share: Expected a number <= 1"),
    (FIN + 'phases = ["tokn"]', "faults[0].phases[0]: 'tokn' is not allowed. Did you mean"),
    ('[[stages]]\nkind = "rmap"', "stages[0].kind: 'rmap' is not allowed. Did you mean 'ramp'?"),
    ('[[waivers]]\nsignature = "x"', "waivers[0].reason: This key is required."),
    ('[waivers]\nsignature = "x"', "waivers: Expected a list, got a table. Write [[waivers]]"),
    ("[client.headers]\nx = 1", "client.headers[...]: Expected text"),
]
TOO_DEEP = {
    "arrays": "a = " + "[" * 100_000,
    "inline tables": "a = " + "{a = " * 40 + "1" + "}" * 40,
    "dotted key": "a." * 400_000 + "a = 1",
    "quoted dotted key": "a = {" + '"a" . ' * 100_000 + "a = 1}",
    "table name": "[" + "a." * 400_000 + "a]",
}


def load(folder, data):
    file = folder / "mine.toml"
    file.write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_scenario(str(file))


def refusal(folder, data):
    with pytest.raises(UsageError) as raised:
        load(folder, data)
    assert str(raised.value).startswith(f"{folder / 'mine.toml'}: ")
    return str(raised.value)


def test_a_scenario_is_read_with_paths_beside_it(tmp_path):
    scenario = load(tmp_path, GOOD)
    assert (scenario.description, scenario.duration, scenario.users) == ("Größe", 5400, 4)
    assert [(w.name, w.weight) for w in scenario.workloads] == [("chat", 3), ("completions", 2)]
    assert scenario.faults[0].at[0].seconds_into(scenario.duration) == 2700
    assert scenario.client.ca_file == str(tmp_path.resolve() / "ca.pem")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_from_other_editors_read_the_same(tmp_path, encoding, newline):
    data = ("\ufeff" + GOOD.replace("\n", newline)).encode(encoding)
    assert load(tmp_path, data) == load(tmp_path, GOOD)


def test_another_encoding_is_refused(tmp_path):
    assert "Save the file as UTF-8." in refusal(tmp_path, GOOD.encode("cp1252"))


FILE_FAULT = """
from chaos.faults import ScheduledFault
class Reads(ScheduledFault):
    name, summary = "reads-a-file", "It has a file."
    class Options(ScheduledFault.Options, frozen=True):
        file: str
"""
PATHS = """
plugins = ["reads.py"]
on_exit = ["./notify", "a/b"]
client = { api_key_file = "key", ca_file = "/etc/ca.pem" }
faults = [
    { name = "reads-a-file", file = "data/x" },
    { name = "command", inject = ["bin/break"], undo = ["true"] },
]
"""


def test_paths_are_relative_to_the_scenario(tmp_path, monkeypatch):
    monkeypatch.setattr(FAULTS, "_entries", {kind.name: kind for kind in FAULTS})
    (tmp_path / "reads.py").write_text(FILE_FAULT)
    scenario = load(tmp_path, PATHS)
    assert scenario.on_exit == [f"{tmp_path}/notify", "a/b"]
    assert scenario.client.api_key_file == f"{tmp_path}/key"
    assert scenario.client.ca_file == "/etc/ca.pem"
    assert [fault.options for fault in scenario.faults] == [
        {"file": f"{tmp_path}/data/x"},
        {"inject": [f"{tmp_path}/bin/break"], "undo": ["true"]},
    ]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, message):
    assert message in refusal(tmp_path, text)


@pytest.mark.parametrize("shape", TOO_DEEP)
def test_deep_nesting_is_refused(tmp_path, shape):
    assert "limit of 32 levels" in refusal(tmp_path, TOO_DEEP[shape])


def test_the_size_limit(tmp_path):
    assert load(tmp_path, "users = 4".ljust(LARGEST_FILE, "#")).users == 4
    assert "limit of 1 MB" in refusal(tmp_path, "#" * (LARGEST_FILE + 1))


@pytest.mark.parametrize(
    "text",
    [
        '[client]\napi_key = "sk-secret"',
        "[client.headers]\nAuthorization = Bearer sk-secret",
        '[client.headers]\nAuthorization = ["sk-secret"]',
    ],
)
def test_a_key_in_the_file_is_not_repeated(tmp_path, text):
    assert "sk-secret" not in refusal(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smok", "Did you mean 'smoke'?"),
        ("mine", "Did you mean 'mine.toml'?"),
        (os.curdir, "Is a directory."),
        ("a" * 300 + "/b", "There is no scenario file"),
    ],
    ids=["built-in", "file", "folder", "too long"],
)
def test_a_wrong_name(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").touch()
    with pytest.raises(UsageError) as raised:
        load_scenario(name)
    assert message in str(raised.value)


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_scenarios_load(name):
    assert load_scenario(name).description
