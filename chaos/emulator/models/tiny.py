"""The built-in models: two layers each, with the commonest tokens of a real vocabulary."""

import json
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import hf_hub_download

from .cache import cached
from .weights import save_random_model

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Past 4,096, where the sampler changes kernels, and no multiple of any tile.
_VOCABULARY = 4500
_IMAGE_TOKEN_ID = 3
_IMAGE_SIZE, _PATCH_SIZE = 32, 8
_TEXT = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 8192,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": False,
}
_CHAT_TEMPLATE = """\
{%- for message in messages -%}
    {{- '<|im_start|>' ~ message.role ~ '\\n' ~ (message.content or '') ~ '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}
"""


def tiny(name: str) -> Path:
    return cached(name, "", _RECIPES[name])


def _llama(folder: Path) -> None:
    _save(folder, transformers.LlamaForCausalLM, transformers.LlamaConfig(**_TEXT))


def _sliding(folder: Path) -> None:
    config = transformers.Gemma3TextConfig(
        **_TEXT,
        query_pre_attn_scalar=32,
        sliding_window=32,
        layer_types=["sliding_attention", "full_attention"],
    )
    _save(folder, transformers.Gemma3ForCausalLM, config)


def _mamba(folder: Path) -> None:
    config = transformers.GraniteMoeHybridConfig(
        **_TEXT,
        layer_types=["mamba", "attention"],
        position_embedding_type="rope",
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=128,
        mamba_n_heads=4,
        mamba_d_head=32,
        mamba_d_state=16,
        mamba_chunk_size=16,
    )
    _save(folder, transformers.GraniteMoeHybridForCausalLM, config)


def _vision(folder: Path) -> None:
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**_TEXT),
        vision_config=transformers.CLIPVisionConfig(
            hidden_size=64,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            image_size=_IMAGE_SIZE,
            patch_size=_PATCH_SIZE,
        ),
        image_token_index=_IMAGE_TOKEN_ID,
        image_seq_length=(_IMAGE_SIZE // _PATCH_SIZE) ** 2,
        tie_word_embeddings=False,
    )
    _save(folder, transformers.LlavaForConditionalGeneration, config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": _IMAGE_SIZE}, crop_size=_IMAGE_SIZE),
        tokenizer,
        patch_size=_PATCH_SIZE,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        image_token="<image>",
        chat_template=_CHAT_TEMPLATE,
    ).save_pretrained(folder)


def _save(folder: Path, model_class: Any, config: Any) -> None:
    names = "tokenizer.json", "tokenizer_config.json"
    files = (Path(hf_hub_download(_TOKENIZER, name)).read_bytes() for name in names)
    # vLLM marks an image with this token, which takes the place of one that nothing uses.
    tokenizer, settings = (json.loads(file.replace(b"<repo_name>", b"<image>")) for file in files)
    # Byte-pair tokens are numbered as they were learnt, so the first make a whole vocabulary.
    pairs = tokenizer["model"]
    kept = {token: number for token, number in pairs["vocab"].items() if number < _VOCABULARY}
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in pairs["merges"])
    pairs.update(vocab=kept, merges=[[a, b] for a, b in merges if {a, b, a + b} <= kept.keys()])
    settings["chat_template"] = _CHAT_TEMPLATE
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    save_random_model(model_class, config, folder)


_RECIPES = {"tiny": _llama, "tiny-vision": _vision, "tiny-sliding": _sliding, "tiny-mamba": _mamba}
