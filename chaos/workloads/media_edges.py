"""Broken and unusual pictures, and the edges of the endpoints of pooling models."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from PIL import Image

from chaos.protocol.pooling import PoolingApi
from chaos.wire import Profile
from chaos.workloads import pictures, prompts
from chaos.workloads.base import CHAT
from chaos.workloads.edges import Edge, EdgeSpan, sizes, spelled
from chaos.workloads.fields import Json
from chaos.workloads.pictures import data_url, encoded, showing

_ASK = "Describe it."
# What models mark a picture's place with.
_PLACEHOLDERS = ("<image>", "<|image_pad|>", "<|image|>", "<start_of_image>", "[IMG]")
_MAX_BATCH, _MAX_TEXT = 1025, 40_000
_POOLING_VALUES: dict[str, tuple[object, ...]] = {
    "truncate_prompt_tokens": (1, -1, 0, -2, 2**31),
    "use_activation": (False,),
    "add_special_tokens": (False,),
    "priority": (1, -(2**63)),
    "dimensions": (1, 0, -1, 2**31),
    "encoding_format": ("base64", "int8"),
    "top_n": (0, -1, 2**63),
}


def _image(sides: tuple[int, int] = (64, 64)) -> Image.Image:
    return pictures.drawn(Random(0), sides)


def _url(form: str, mode: str = "RGB", sides: tuple[int, int] = (64, 64), **options: object) -> str:
    return data_url(encoded(_image(sides).convert(mode), form, **options), form)


def _cut(form: str, share: float) -> str:
    data = encoded(_image(), form)
    return data_url(data[: int(len(data) * share)], form)


def _garbled(form: str) -> str:
    data = encoded(_image(), form)
    at = len(data) * 2 // 3
    return data_url(data[:at] + bytes(reversed(data[at:])), form)


def _claiming(width: int, height: int) -> str:
    """A small PNG whose header states another size."""
    data = encoded(_image(), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data_url(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


_URLS: dict[str, Callable[[], str]] = {
    "empty": lambda: "",
    "no data": partial(data_url, b""),
    "not base64": lambda: "data:image/png;base64,@@@",
    "no media type": lambda: "data:,a",
    "text as a PNG": partial(data_url, b"This is no picture."),
    "a PNG as a JPEG": lambda: data_url(encoded(_image(), "PNG"), "JPEG"),
    **{f"half a {form}": partial(_cut, form, 0.5) for form in ("PNG", "JPEG", "WEBP", "GIF")},
    **{f"a {form} without its end": partial(_cut, form, 0.97) for form in ("PNG", "JPEG")},
    **{f"a garbled {form}": partial(_garbled, form) for form in ("PNG", "JPEG")},
    **{f"a header of {n}x{n}": partial(_claiming, n, n) for n in (0, 65, 60_000)},
    **{
        f"{width}x{height} pixels": partial(_url, "PNG", "L", (width, height))
        # Three rows can pass for three channels.
        for width, height in ((1, 1), (1, 3), (3, 1), (3, 3), (1, 4000), (4000, 1), (3000, 3000))
    },
    "one bit a pixel": partial(_url, "PNG", "1"),
    "16 bits a pixel": lambda: data_url(encoded(_image().convert("L").convert("I;16"), "PNG")),
    "grey with alpha": partial(_url, "PNG", "LA"),
    "a transparent palette": partial(_url, "PNG", "P", transparency=0),
    "CMYK": partial(_url, "JPEG", "CMYK"),
    "broken EXIF": partial(_url, "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"),
    "a BMP": partial(_url, "BMP"),
    "a TIFF": partial(_url, "TIFF"),
    "an animation": lambda: _url("GIF", save_all=True, append_images=[_image().rotate(90)]),
}


def _with_url(make: Callable[[], str]) -> Json:
    return showing([make()], _ASK)


def _in_role(role: str) -> Json:
    (message,) = showing([_url("PNG")], _ASK)["messages"]
    return {"messages": [message | {"role": role}, *prompts.user_says(_ASK)]}


def picture_edges(profile: Profile) -> Iterator[Edge]:
    """Most have the same picture, so that one which is refused leaves it in the caches."""

    def chat(text: str = _ASK, count: int = 1, **fields: object) -> Callable[[], Json]:
        return lambda: showing([_url("PNG")] * count, text) | fields

    too_many, too_long = profile.media.max_pictures + 1, min(profile.context_length, 300_000)
    bare = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}
    bodies: dict[str, Callable[[], Json]] = {
        **{label: partial(_with_url, make) for label, make in _URLS.items()},
        "no URL": bare.copy,
        "no text": chat(""),
        f"{too_many} pictures": chat(count=too_many),
        "with too long a text": lambda: chat(prompts.filler(Random(0), too_long))(),
        **{f"from the {role}": partial(_in_role, role) for role in ("system", "assistant")},
        **{f"with {word} twice": chat(word * 2) for word in _PLACEHOLDERS},
        **{f"none but {word}": chat(word, count=0) for word in _PLACEHOLDERS},
        "truncated to 8 tokens": chat(truncate_prompt_tokens=8),
        "with prompt_logprobs": chat(prompt_logprobs=1, stream=False, stream_options=None),
        "with n": chat(n=3),
        "with a repetition penalty": chat(repetition_penalty=1.5),
    }
    for label, make in bodies.items():
        yield Edge("image", label, CHAT, EdgeSpan.FIRST, make)


def pooling_edges(profile: Profile, api: PoolingApi) -> Iterator[Edge]:
    def given(field: str, value: object) -> Edge:
        body = {field: value}
        return Edge(
            field, spelled(value), api.path, EdgeSpan.FIRST, body.copy, is_for_each_api=True
        )

    inputs: tuple[object, ...] = ("", " ", "\0", "\ud800", None, [], [""], [[]], ["a", ""])
    for field in api.prompt_fields:
        for value in (*inputs, [0], [-1], [2**31], [[5], []], [5, "a"], {}):
            yield given(field, value)
    for field, values in _POOLING_VALUES.items():
        yield from (given(field, value) for value in values)
    field = api.prompt_fields[-1]
    for unit, most, make in (
        ("texts", _MAX_BATCH, _batch_of),
        ("words", min(profile.context_length + 1, _MAX_TEXT), _text_of),
    ):
        # The tokenizer adds up to three tokens of its own.
        for size, is_first in sizes(profile, [profile.context_length - 3], most):
            stage, body = (
                EdgeSpan.FIRST if is_first else EdgeSpan.LENGTHS,
                partial(make, field, size),
            )
            yield Edge(field, f"{size} {unit}", api.path, stage, body, unit, size)


def _batch_of(field: str, size: int) -> Json:
    return {field: Random(size).choices(prompts.WORDS, k=size)}


def _text_of(field: str, size: int) -> Json:
    return {field: [prompts.filler(Random(size), size)]}
