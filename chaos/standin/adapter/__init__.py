"""All that depends on vLLM's version.

The modules named for a job follow the newest release. Each `v0_N` says how an older one differs.
"""
