"""The server's command as a maintainer of vLLM would type it."""

from collections.abc import Iterator, Sequence

from chaos.emulator.names import RANDOM, SHRINK_OPTION, TINY_MODELS
from chaos.repro.local_paths import word_without_paths
from chaos.store.bundle import Bundle
from chaos.target.address import option_values
from chaos.target.serve_command import split_serve

ANY_MODEL = "MODEL"
# Where it listens and who may ask is no part of a defect, and the report's requests leave it out.
_LOCAL_OPTIONS = ("--host", "--port", "--uds", "--api-key", "--hf-token", "--root-path", "--ssl-")


def plain_command(bundle: Bundle) -> list[str]:
    """Empty if none is known."""
    where, name = bundle.environment, bundle.profile.model
    command = where.launched or where.server_command
    parts = split_serve(command)
    if parts is None and not (where.standin or where.emulator):
        return [word_without_paths(word).replace("{port}", "8000") for word in command]
    words = list(map(word_without_paths, _without_local_options(parts[1] if parts else [])))
    has_model = option_values(words, "--model") or option_values(words, "--config")
    if not has_model and (not words or words[0].startswith("-")):
        words.insert(0, name)
    if where.emulator:
        words = [word for word in words if word != f"--{SHRINK_OPTION}"]
        if words[0] in TINY_MODELS:
            is_named = option_values(words, "--served-model-name")
            words[:1] = [ANY_MODEL] if is_named else [ANY_MODEL, "--served-model-name", words[0]]
    return ["vllm", "serve", *words]


def names_a_made_up_model(command: Sequence[str]) -> bool:
    return ANY_MODEL in command or any(
        f'"{RANDOM}"' in w or w.endswith(f"={RANDOM}") for w in command
    )


def _without_local_options(words: Sequence[str]) -> Iterator[str]:
    is_local = False
    for word in words:
        if word.startswith("-"):
            name = word.partition("=")[0].replace("_", "-")
            is_local = name in _LOCAL_OPTIONS or name.startswith(_LOCAL_OPTIONS[-1])
        if not is_local:
            yield word
