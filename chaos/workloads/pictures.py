"""Generated pictures, as data URLs. The server is never asked to fetch one."""

import base64
from io import BytesIO
from math import prod
from random import Random
from typing import Any

from PIL import Image

from chaos.workloads.fields import Json

# Square, odd, long and tall ones, on both sides of what vision encoders take in one piece.
SIZES = (
    *("64x64", "33x47", "100x75", "224x224", "225x337", "336x336", "384x96", "96x768", "448x448"),
    *("513x511", "640x480", "481x641", "1024x768", "1280x720", "1023x1025", "1920x1080"),
    "1536x2048",
)
# Noise does not compress, which makes a body of 800 KB.
NOISE = "noise"
_NOISE_SIDE = 448
# Larger pictures are JPEGs. Another format would keep the load from its sockets for too long.
_FEW_PIXELS = 300_000
_FORMS = (
    *(("PNG", mode) for mode in ("RGB", "RGB", "RGBA", "L", "P")),
    *(("JPEG", mode) for mode in ("RGB", "RGB", "RGB", "L")),
    ("WEBP", "RGB"),
)


def sides_of(size: str) -> tuple[int, int]:
    if size == NOISE:
        return _NOISE_SIDE, _NOISE_SIDE
    width, _, height = size.partition("x")
    return int(width), int(height)


def pixels_of(size: str) -> int:
    return prod(sides_of(size))


def drawn(
    rng: Random, sides: tuple[int, int], cells: tuple[int, int] | None = None, mode: str = "RGB"
) -> Image.Image:
    """A grid of random colours."""
    cells = cells or (rng.randint(2, 16), rng.randint(2, 16))
    grid = Image.frombytes("RGB", cells, rng.randbytes(3 * cells[0] * cells[1]))
    return grid.convert(mode).resize(sides, Image.Resampling.NEAREST)


def encoded(image: Image.Image, form: str, **options: Any) -> bytes:
    file = BytesIO()
    image.save(file, form, **{"compress_level": 1, "method": 0} | options)
    return file.getvalue()


def data_url(data: bytes, form: str = "PNG") -> str:
    return f"data:image/{form.lower()};base64,{base64.b64encode(data).decode()}"


def picture(rng: Random, size: str) -> str:
    sides = sides_of(size)
    if size == NOISE:
        return data_url(encoded(drawn(rng, sides, sides), "PNG", compress_level=0))
    form, mode = rng.choice(_FORMS) if prod(sides) <= _FEW_PIXELS else ("JPEG", "RGB")
    return data_url(encoded(drawn(rng, sides, mode=mode), form), form)


def fixed_picture(number: int) -> str:
    """Not compressed, so that every host makes the same bytes."""
    rng = Random(f"picture {number}")
    return data_url(encoded(drawn(rng, (64, 64), (2 + number, 2)), "PNG", compress_level=0))


def showing(urls: list[str], text: str, text_first: bool = False) -> Json:
    """The fields of a chat about these pictures."""
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts.insert(0 if text_first else len(parts), {"type": "text", "text": text})
    return {"messages": [{"role": "user", "content": parts}]}
