"""An MCP server for vLLM's `--tool-server`. It keeps a ledger, and misbehaves on request."""
