"""All that depends on vLLM's release.

It looks for features and never at the version, so that a build between releases works too.
`v0_10` is for the releases whose worker has no `sample_tokens`.
"""
