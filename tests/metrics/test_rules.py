from pathlib import Path

import pytest

from scripts import get_prometheus
from tests.metrics.prometheus import RULES, promtool


@pytest.mark.slow
def test_the_rules_do_what_their_examples_say():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_the_installer_says_why_each_source_failed(tmp_path, monkeypatch):
    apt = tmp_path / "apt-get"
    apt.write_text("#!/bin/sh\necho 'E: No mirror.' >&2; exit 100\n")
    apt.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert get_prometheus.install(tmp_path) == [
        "  PATH: prometheus was not found",
        "  apt: apt-get failed: E: No mirror.",
    ]
