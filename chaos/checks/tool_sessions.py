from collections.abc import Iterator

from chaos.checks.base import Check
from chaos.core.findings import FindingKind
from chaos.events import Event, ToolLedger

NO_LEDGER = (
    "Run `vllm-chaos tool-server`, and give its address as --tool-server to both vLLM and the soak."
)
NO_CALLS = (
    "No call reached the tool server. vLLM needs --tool-server with its address, and either "
    "gpt-oss, or a tool parser and VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT=1."
)

LEFT_OPEN = FindingKind(
    "tool-sessions:left-open",
    "error",
    "MCP sessions stayed open after their requests had ended.",
    "Each holds a connection and tasks in the API server until it restarts.",
    "Have the tool server close idle sessions, and report it to vLLM with the bundle.",
    baseline_softens=True,
)


class ToolSessions(Check):
    name = "tool-sessions"
    summary = "The server closes each MCP session once its request has ended."

    _has_ledger = False
    _calls = 0

    def observe(self, event: Event) -> None:
        if not isinstance(event, ToolLedger):
            return
        self._has_ledger = True
        self._calls += event.calls
        # Only the oldest are listed, and the last of them stands for the rest.
        unlisted = event.left_open - len(event.oldest)
        for session in event.oldest:
            self.report_finding(
                LEFT_OPEN,
                fault=session.fault,
                evidence=[
                    f"The session of request {session.request_id} was still open after "
                    f"{session.age:.0f} s. Calls in it: {session.calls}."
                ],
                count=1 + (unlisted if session is event.oldest[-1] else 0),
            )

    def doubts(self) -> Iterator[str]:
        load, ended = self.history.load, self.history.ended
        if load and ended and ended.ending == "completed" and self._has_ledger and not self._calls:
            named = {f"workload {name}" for name in load.tool_server_workloads} & set(load.named)
            if named:
                yield NO_CALLS

    def why_skipped(self) -> str | None:
        load = self.history.load
        return NO_LEDGER if load and load.tool_server_workloads and not self._has_ledger else None
