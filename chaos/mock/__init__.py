"""A small imitation of vLLM's server, correct unless a named defect is planted."""
