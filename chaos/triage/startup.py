"""Why a server exited while it was starting."""

import re

from chaos.triage.incidents import RootCause
from chaos.triage.known import root_cause
from chaos.triage.prefixes import Prefixes
from chaos.triage.reader import Triage
from chaos.triage.tracebacks import LONGEST_MESSAGE

_LAST_LINES = 30
# Failures that end the process with one line and no traceback.
_LAST_WORDS = (
    ("ArgumentError", re.compile(r"(?:vllm|[\w.-]+\.py|python[\w.]* -m \S+)[\w -]*: error: (.+)")),
    ("ModuleNotFoundError", re.compile(r"\S*python[\d.]*: (?:.*Error: )?(No module named [^)]+)")),
    ("FileNotFoundError", re.compile(r"[^'\"]*?: (\S+: (?:command )?not found)$")),
)


def startup_failure(text: str) -> RootCause | None:
    """The root cause in the last output of a server that never came up, if it holds one."""
    triage = Triage()
    incidents = triage.feed(text.encode(errors="replace"), 0) + triage.close()
    deaths = [incident for incident in incidents if incident.kind == "engine_death"]
    if deaths:
        return deaths[-1].root_cause
    if cause := _last_words(text):
        return cause
    # Optional imports log tracebacks that the server outlives, so only the last can be fatal.
    failures = [incident for incident in incidents if incident.root_cause and not incident.warning]
    return max(failures, key=lambda incident: incident.line).root_cause if failures else None


def _last_words(text: str) -> RootCause | None:
    prefixes = Prefixes()
    for raw in reversed(text.splitlines()[-_LAST_LINES:]):
        for line in prefixes.parse(raw[:LONGEST_MESSAGE]):
            for type_name, pattern in _LAST_WORDS:
                if found := pattern.match(line.text):
                    return root_cause(type_name, found[1])
    return None
