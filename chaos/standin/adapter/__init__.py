"""All that depends on vLLM's version. Written against 0.35.0."""
