"""`vllm-chaos upgrade`: two builds under one load, and whether the new one is safe to release."""
