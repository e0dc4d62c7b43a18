from chaos.faults.tool_faults import ToolFault


class FailToolCalls(ToolFault):
    name = "fail-tool-calls"
    summary = "Answer tool calls with errors: a JSON-RPC error and an error result, in turn."
    act = "fail"
    effect = "got an error"
