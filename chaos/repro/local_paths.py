"""Takes this machine's paths out of what is to be sent to strangers."""

import re
from pathlib import PurePosixPath

from msgspec.structs import replace

from chaos.repro.case import for_model
from chaos.store.bundle import Bundle

# A traceback's file, which may hold spaces, or any absolute path that is not one of the API's.
_PATH = re.compile(r'(?<=File ")/[^"\n]+|(?:file://|(?<![\w/.<~*-]))~?(?!/v\d/)(?:/[\w.@+-]+){2,}')
_WORTH_KEEPING = re.compile(
    r".*/(?:site|dist)-packages/(.+)|.*/((?:vllm|vllm_chaos_\w+|python3\.\d+)/.+\.py)"
)


def without_paths(text: str) -> str:
    """A file of an installed package keeps its place in the package, and any other its name."""
    return _PATH.sub(lambda found: _tail_of(found[0]), text)


def word_without_paths(word: str) -> str:
    """Of a command, where a path ends only with the word."""
    name, equals, value = word.rpartition("=")
    if value.startswith(("/", "~/", "./", "../")):
        return without_paths(name) + equals + _tail_of(value)
    return without_paths(word)


def with_public_model(bundle: Bundle) -> Bundle:
    """vLLM names a model that it loads from a folder by the folder's path."""
    path = bundle.profile.model
    name = word_without_paths(path)
    flights = [for_model(request, path, name) for request in bundle.flights]
    return replace(bundle, profile=replace(bundle.profile, model=name), flights=flights)


def _tail_of(path: str) -> str:
    kept = _WORTH_KEEPING.fullmatch(path)
    return (kept[1] or kept[2]) if kept else PurePosixPath(path).name or path
