"""`vllm-chaos hunt`: a search for new defects, over set-ups of vLLM and timed traces."""
