"""As much of vLLM's library as the driver uses. The model's name chooses a defect."""

from types import SimpleNamespace

__version__ = "0.0.fake"

SamplingParams = SimpleNamespace
