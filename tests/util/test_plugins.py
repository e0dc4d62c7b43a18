import pytest

from chaos.checks import CHECKS
from chaos.util.errors import UsageError
from chaos.util.plugins import load_plugins
from chaos.workloads import WORKLOADS

IMPORT = "from chaos.workloads import Workload\n"
MINE = IMPORT + 'class Mine(Workload):\n    name = "mine"\n    summary = "Mine."\n'
CHECK = 'from chaos.checks import Check\nclass Mine(Check):\n    summary = "Mine."\n'


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    WORKLOADS.discover()
    monkeypatch.setattr(WORKLOADS, "_entries", dict(WORKLOADS._entries))
    return tmp_path / "plugin.py"


def test_a_plugin_registers_its_workload_once(plugin):
    plugin.write_text(MINE)
    load_plugins([str(plugin)] * 2)
    assert WORKLOADS["mine"].summary == "Mine."
    assert {"chat", "mine"} <= {entry.name for entry in WORKLOADS}


def test_a_plugin_takes_the_place_of_a_built_in_workload(plugin):
    plugin.write_text(MINE.replace('"mine"', '"embeddings"'))
    load_plugins([str(plugin)])
    assert WORKLOADS["embeddings"].summary == "Mine."


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n1 / 0", r"ZeroDivisionError: .* \(plugin.py, line 2\)"),
        ("def", r"SyntaxError: .*plugin.py, line 1\)$"),
        ("raise SystemExit(0)", "SystemExit"),
        (MINE + MINE, "already a workload named 'mine'"),
        (MINE.replace("summary", "other"), "needs a one-line `summary`"),
        (CHECK + "    def observe(self, event): pass", "Mine needs a `name`"),
        (CHECK + "    name = 'mine'\n    def on_event(self, event): pass", "Mine would never run"),
        ("from chaos.protocol import Api\nclass Mine(Api): path = '/x'", "Mine needs a `name`"),
    ],
    ids=["error", "syntax", "exit", "taken", "no summary", "no name", "no hook", "no API name"],
)
def test_a_broken_plugin_says_why(plugin, source, message):
    plugin.write_text(source)
    with pytest.raises(UsageError, match=message):
        load_plugins([str(plugin)])


def test_a_base_of_other_checks_needs_no_name(plugin, monkeypatch):
    CHECKS.discover()
    monkeypatch.setattr(CHECKS, "_entries", dict(CHECKS._entries))
    plugin.write_text(CHECK + "    def doubts(self): return []\nclass Own(Mine): name = 'own'")
    load_plugins([str(plugin)])
    assert CHECKS["own"].summary == "Mine."
