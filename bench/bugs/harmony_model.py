"""`python -m bench.bugs.harmony_model DIR`: a config and a tokenizer that vLLM takes for gpt-oss.

Only for such a model does vLLM open tool sessions in a stream. The vocabulary is the one inside the
Harmony library that vLLM installs, so nothing is downloaded.
"""

import json
import sys
from base64 import b64encode
from pathlib import Path

from openai_harmony import HarmonyEncodingName, load_harmony_encoding
from tokenizers import AddedToken
from transformers import GptOssConfig
from transformers.convert_slow_tokenizer import TikTokenConverter

ORDINARY_TOKENS, ALL_TOKENS = 199_998, 201_088
_LAST_NAMED = 200_018


def write_model(folder):
    folder.mkdir(parents=True, exist_ok=True)
    spell = load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS)._inner.decode_bytes
    ranks = folder / "ranks.tiktoken"
    with ranks.open("wb") as file:
        for token in range(ORDINARY_TOKENS):
            file.write(b"%b %d\n" % (b64encode(bytes(spell([token]))), token))
    tokenizer = TikTokenConverter(str(ranks), extra_special_tokens=[]).converted()
    ranks.unlink()
    names = [bytes(spell([token])).decode() for token in range(ORDINARY_TOKENS, _LAST_NAMED + 1)]
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in names])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|return|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = GptOssConfig(
        architectures=["GptOssForCausalLM"],
        vocab_size=ALL_TOKENS,
        eos_token_id=tokenizer.token_to_id("<|return|>"),
        dtype="bfloat16",
    )
    config.save_pretrained(folder)
    stops = [tokenizer.token_to_id(name) for name in ("<|return|>", "<|call|>")]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))


if __name__ == "__main__":
    write_model(Path(sys.argv[1]))
