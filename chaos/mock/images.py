"""Pictures in a chat, which a mock with `--max-images` takes as data URLs."""

import base64
import zlib
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

from chaos.mock.bodies import ChatTurn, ContentPart
from chaos.mock.options import MockOptions
from chaos.mock.refusal import RefusalError, UnsupportedError, require

_PIXELS_A_TOKEN, _MAX_PIXELS = 64 * 64, 2**25


class Picture(NamedTuple):
    digest: int
    tokens: int


def pictures_in(messages: Sequence[ChatTurn], options: MockOptions) -> list[Picture]:
    lists = (one.content for one in messages if isinstance(one.content, list))
    parts = [part for content in lists for part in content if part.type == "image_url"]
    most = options.max_images
    if parts and not most:
        raise UnsupportedError(f"{options.model} is not a multimodal model")
    if len(parts) > most:
        raise UnsupportedError(f"At most {most} image(s) may be provided in one prompt.", "image")
    return list(map(_picture, parts))


def _picture(part: ContentPart) -> Picture:
    from PIL import Image  # It would slow every start of the mock.

    head, _, text = part.image_url.url.partition(",") if part.image_url else ("", "", "")
    require(head.startswith("data:") and head.endswith(";base64"), "The URL must be a data URL.")
    try:
        data = base64.b64decode(text, validate=True)
        with Image.open(BytesIO(data)) as image:
            pixels = image.width * image.height
            image.verify()
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise RefusalError(f"Failed to load image: {error}") from None
    require(pixels <= _MAX_PIXELS, f"The image exceeds {_MAX_PIXELS} pixels.")
    return Picture(zlib.crc32(data), 1 + pixels // _PIXELS_A_TOKEN)
