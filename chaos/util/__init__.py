"""Small helpers that know nothing of vLLM."""
