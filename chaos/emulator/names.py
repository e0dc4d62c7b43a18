"""The words that the emulator adds to a `vllm serve` line."""

DEFAULT_MODEL = "tiny"
TINY_MODELS = (DEFAULT_MODEL, "tiny-vision", "tiny-sliding", "tiny-mamba")
SHRINK_OPTION = "shrink-model"
# In place of the path of a draft model or an adapter.
RANDOM = "random"
