"""The known defects, and the findings that count for each. Nothing in `chaos` reads this."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Defect:
    release: str
    title: str
    # It is found if a signature matches this pattern...
    signature: str
    # ...and named if that finding's summary or evidence matches this expression.
    telling: str
    soak: str = "release"

    def shown_by(self, findings):
        return [found for found in findings if fnmatchcase(found.signature, self.signature)]

    def named_by(self, findings):
        return [found for found in self.shown_by(findings) if re.search(self.telling, found.text)]


DEFECTS = [
    Defect(
        "0.35.0", "EngineCore outlives the API server", "aftermath:orphans@kill-api", "EngineCore"
    ),
    Defect("0.35.0", "Status 0 after an engine death", "aftermath:exit-status-0*", "status 0"),
    Defect(
        "0.35.0",
        "A cancelled non-streamed request runs on",
        "task:non-streamed-not-aborted@cancel-request-task",
        "went on generating",
    ),
    Defect(
        "0.35.0", "A token-id prompt is repeated", "text-leak:*after-token-ids:*", r'"prompt": \['
    ),
    Defect(
        "0.35.0",
        "Hermes: `arguments` before `name`",
        "tool-calls:arguments-not-json-under-auto:*",
        r'\},\s*"name":.*are not',
    ),
    Defect(
        "0.35.0",
        "Hermes: text that ends in `<`",
        "twins:stream-text-end-lost-with-tools:*",
        r"<[^']*', then",
    ),
    Defect("0.35.0", "500 for a huge `top_k`", "invalid-input:top_k:*", r"top_k=\d{19}"),
    Defect("0.35.0", "500 for a lone surrogate in `stop`", "invalid-input:stop:*", r"\\ud[89a-f]"),
    Defect(
        "0.35.0",
        "Streamed Responses under the parser context",
        "exception:AssertionError:*",
        "streaming_events",
        "parser-context",
    ),
    Defect("0.35.0", "A second `asyncio.run`", "engine_death:*", "EventLoopEnded", "threads"),
    Defect("0.10.2", "An empty regex or grammar kills", "engine_death:bad-grammar*", "EBNF|Regex"),
    Defect(
        "0.10.2", "A reused id gets another's token", "twins:reused-id-text-start-added*", "First"
    ),
    Defect("0.10.2", "Hermes: `n` above 1", "tool-calls:index-skipped:*", r'"n": [2-9]'),
    Defect(
        "0.10.2", "Hermes: logprobs", "logprobs:fewer-than-usage-with-tools:*", "logprobs where"
    ),
    Defect(
        "0.10.2",
        "Hermes: a number last",
        "tool-calls:arguments-[nb]*-under-auto:*",
        r"of 'add_numbers', '(?!.*name)",
    ),
    Defect("0.10.2", "Hermes: no arguments", "tool-calls:arguments-empty-under-auto:*", "get_time"),
    Defect(
        "0.5.4", "A streamed `echo` is cut", "requests:connection-cut:completions*", '"echo": true'
    ),
    Defect("0.5.4", "...with a CancelledError", "cancelled_error:*", "CancelledError"),
    Defect("0.5.4", "A dropped stream runs on", "abort:not-aborted:stream", "dropped stream"),
    Defect(
        "0.4.2",
        "KeyError on a request id",
        "engine_death:request-id-keyerror",
        "KeyError",
        "threads",
    ),
]
