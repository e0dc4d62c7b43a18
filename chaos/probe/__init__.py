"""The probe, which runs inside vLLM. There it is imported as `vllm_chaos_probe`, through site/."""
