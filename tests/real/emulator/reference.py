"""What transformers computes. It runs in a process of its own, to keep torch out of pytest's."""

import functools
import io
import json
from pathlib import Path


@functools.cache
def _model(folder, adapter):
    import torch
    import transformers
    from safetensors.torch import load_file

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    architecture = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(folder, dtype=torch.float32)
    if adapter:
        settings = json.loads(Path(adapter, "adapter_config.json").read_text())
        weights = load_file(Path(adapter, "adapter_model.safetensors"))
        for key in (key for key in weights if key.endswith("lora_A.weight")):
            change = weights[key.replace("lora_A", "lora_B")] @ weights[key]
            name = key.removeprefix("base_model.model.").replace("lora_A.", "")
            model.get_parameter(name).add_(change * settings["lora_alpha"] / settings["r"])
    return model


def score(folder, adapter, prompt, answer, images):
    """For each token of the answer, its logprob and that of the likeliest token."""
    import torch

    inputs = {"input_ids": torch.tensor([prompt + answer[:-1]])}
    if images:
        import transformers
        from PIL import Image

        processor = transformers.AutoProcessor.from_pretrained(folder).image_processor
        inputs |= processor([Image.open(io.BytesIO(png)) for png in images], return_tensors="pt")
    logits = _model(folder, adapter)(**inputs).logits[0, len(prompt) - 1 :]
    logprobs = logits.log_softmax(-1)
    return [
        (row[token].item(), row.max().item()) for row, token in zip(logprobs, answer, strict=True)
    ]


def embed(folder, prompt):
    """The last token's hidden state, at unit length."""
    import torch

    state = _model(folder, None).base_model(torch.tensor([prompt])).last_hidden_state[0, -1]
    return (state / state.norm()).tolist()


def picture(seed):
    """A PNG of noise."""
    import random

    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("RGB", (32, 32), random.Random(seed).randbytes(32 * 32 * 3)).save(file, "PNG")
    return file.getvalue()
