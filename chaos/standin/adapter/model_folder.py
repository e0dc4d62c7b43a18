"""A config and a tokenizer for a family, made from vocabularies that come with vLLM."""

from __future__ import annotations

import json
import shutil
import tempfile
from base64 import b64decode
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..families import GPT_OSS, MISTRAL, Family

# The commonest tokens of a byte-pair vocabulary are one too, and make grammars cheaper to compile.
_ORDINARY_TOKENS = 32_768
_CONTEXT = 32_768
_CHATML = ["<|im_start|>", "<|im_end|>"]
_MISTRAL_SPECIAL_TOKENS = 100
_HARMONY_ORDINARY, _HARMONY_NAMED, _HARMONY_ALL = 199_998, 200_019, 201_088


def ensure_folder(family: Family, folder: Path) -> None:
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        write = {GPT_OSS: _write_gpt_oss, MISTRAL: _write_mistral}.get(family, _write_chatml)
        write(family, draft)
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # Otherwise another server has just made it.
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_chatml(family: Family, folder: Path) -> None:
    ranks = {b64decode(token["token_bytes"]): token["rank"] for token in _tekken()["vocab"]}
    special = [*_CHATML, *filter(None, [family.assistant_turn])]
    tokenizer = _write_tokenizer(folder, ranks, special, family.markers, "<|im_end|>")
    template = (Path(__file__).parent.parent / "chat_template.jinja").read_text()
    if family.assistant_turn:
        template = template.replace("'<|im_start|>assistant\\n'", repr(family.assistant_turn))
    (folder / "chat_template.jinja").write_text(template)
    _write_config(folder, tokenizer.get_vocab_size(), tokenizer.token_to_id("<|im_end|>"))


def _write_mistral(family: Family, folder: Path) -> None:
    """A tokenizer of version 13, so that vLLM takes the path that Mistral's own models take."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    names = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names += [name for name in (*family.markers, "[CALL_ID]") if name not in names]
    tekken, size = _tekken(), _ORDINARY_TOKENS + _MISTRAL_SPECIAL_TOKENS
    config = {
        "pattern": tekken["config"]["pattern"],
        "num_vocab_tokens": _ORDINARY_TOKENS,
        "default_vocab_size": size,
        "default_num_special_tokens": _MISTRAL_SPECIAL_TOKENS,
        "version": "v13",
    }
    special = [{"rank": at, "token_str": name, "is_control": True} for at, name in enumerate(names)]
    document = {"config": config, "vocab": tekken["vocab"], "special_tokens": special}
    (folder / "tekken.json").write_text(json.dumps(document))
    _write_config(folder, size, names.index("</s>"))


def _write_gpt_oss(family: Family, folder: Path) -> None:
    """vLLM renders and parses Harmony by token id, so this vocabulary is the whole one."""
    from openai_harmony import HarmonyEncodingName, load_harmony_encoding
    from transformers import GptOssConfig

    spell = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)._inner.decode_bytes
    ranks = {bytes(spell([token])): token for token in range(_HARMONY_ORDINARY)}
    names = [bytes(spell([token])).decode() for token in range(_HARMONY_ORDINARY, _HARMONY_NAMED)]
    tokenizer = _write_tokenizer(folder, ranks, names, (), "<|return|>")
    stops = [tokenizer.token_to_id(name) for name in ("<|return|>", "<|call|>")]
    sizes = {"vocab_size": _HARMONY_ALL, "eos_token_id": stops[0], "dtype": "bfloat16"}
    GptOssConfig(architectures=["GptOssForCausalLM"], **sizes).save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))


def _tekken() -> dict[str, Any]:
    data = files("mistral_common").joinpath("data").joinpath("tekken_240911.json").read_bytes()
    tekken: dict[str, Any] = json.loads(data)
    del tekken["vocab"][_ORDINARY_TOKENS:]
    return tekken


def _write_tokenizer(
    folder: Path, ranks: dict[bytes, int], special: list[str], markers: tuple[str, ...], end: str
) -> Any:
    from tokenizers import AddedToken
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter: Any = TikTokenConverter(extra_special_tokens=[], additional_special_tokens=[])
    converter.load_tiktoken_bpe = lambda _: ranks
    tokenizer = converter.converted()
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in special])
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in markers])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def _write_config(folder: Path, vocabulary_size: int, end_token: int) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "vocab_size": vocabulary_size,
        "eos_token_id": end_token,
        "max_position_embeddings": _CONTEXT,
    }
    (folder / "config.json").write_text(json.dumps(config))
