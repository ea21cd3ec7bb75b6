"""Reading the picture of a query."""

import math
import struct
from contextlib import nullcontext, suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from vmr_zoo.errors import InputError, require

# Pillow knows more, but hands some, such as EPS, to other programs.
_IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]
_IMAGE_SIDE = 1024  # More than an encoder reads.
_LEAST_SIDE = 256
_MOST_PIXELS = 52_000_000  # That are held at once: a photo of 50 megapixels.
_MOST_JPEG_PIXELS = 256_000_000  # It is shrunk as it is decoded. Phones take up to 200 megapixels.
_MOST_AVIF_PIXELS = 44_000_000  # Pillow's decoder takes no more, and does not say why.
_THINNEST = 100  # CLIP enlarges the short side to its own size, and the long one with it.
_STRIP_PIXELS = 2**20
_OPENING = Lock()  # Pillow's limit is one setting for all threads.


def read_image(source: str | PathLike[str] | BinaryIO) -> np.ndarray:
    """(height, width, 3) sRGB as a viewer shows it: upright, and on white where it is transparent.

    A large picture is shrunk to a few megapixels, and a huge one is refused before it is decoded.
    """
    given = Path(source).expanduser() if isinstance(source, str | PathLike) else source
    name = given if isinstance(given, Path) else "the image"
    try:
        with given.open("rb") if isinstance(given, Path) else nullcontext(given) as file:
            stored = _opened(file if file.seekable() else BytesIO(file.read()))
            small = _shrunk(stored)
            small.getexif()[ExifTags.Base.Orientation] = stored.getexif().get(ExifTags.Base.Orientation, 1)
            return np.array(_srgb(ImageOps.exif_transpose(small), stored.info.get("icc_profile")))
    except InputError as error:
        raise InputError(f"Cannot read {name}: {error}") from None
    except Image.DecompressionBombError:
        raise InputError(f"Cannot read {name}: it has too many pixels. Save a smaller copy.") from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's readers has its own errors for a damaged file.
        reason = getattr(error, "strerror", None) or "it is truncated or damaged. Copy or save it again"
        raise InputError(f"Cannot read {name}: {reason}.") from None


def _opened(file: BinaryIO) -> Image.Image:
    """Like `Image.open`, with limits of its own. Nothing is decoded yet."""
    Image.init()
    file.seek(0)
    head = file.read(24)
    file.seek(0)
    readers = (Image.OPEN[x] for x in _IMAGE_FORMATS if x in Image.OPEN)
    # A reader that this build of Pillow lacks answers with a sentence.
    reader = next(
        (x for x, accepts in readers if accepts and (said := accepts(head)) and not isinstance(said, str)), None
    )
    if reader is None:
        raise InputError("it is no JPEG, PNG, WebP or the like. Save it as one.")
    # An animation's canvas is filled as it is opened.
    if head.startswith(b"\x89PNG"):
        _check_size(struct.unpack_from(">II", head, 16), _MOST_PIXELS)
    elif head.startswith(b"GIF"):
        _check_size(struct.unpack_from("<HH", head, 6), _MOST_PIXELS)
    with _OPENING:
        limit = Image.MAX_IMAGE_PIXELS
        if head.startswith(b"\xff\xd8"):  # Pillow would judge a JPEG by its full size, which is never decoded.
            Image.MAX_IMAGE_PIXELS = None
        try:
            image = reader(file, "")
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    is_streamed = image.format in ("JPEG", "MPO") and not image.info.get("progressive")
    _check_size(image.size, _MOST_JPEG_PIXELS if is_streamed else _MOST_PIXELS)
    image.draft(None, (_IMAGE_SIDE, _IMAGE_SIDE))
    _check_size(image.size, _MOST_AVIF_PIXELS if image.format == "AVIF" else _MOST_PIXELS)
    return image


def _check_size(size: tuple[int, ...], most: int) -> None:
    shown = " x ".join(f"{x:,}" for x in size)
    require(
        math.prod(size) <= most, f"it has too many pixels ({shown}, over {most // 10**6} million). Save a smaller copy."
    )
    require(max(size) <= _THINNEST * min(size), f"it is over {_THINNEST} times as long as wide ({shown}). Crop it.")


def _shrunk(image: Image.Image) -> Image.Image:
    """By a whole factor, and strip by strip, since a conversion of the whole would copy it several times."""
    image.load()
    width, height = image.size
    factor = max(min(math.isqrt(width * height) // _IMAGE_SIDE, min(width, height) // _LEAST_SIDE), 1)
    rows = factor * math.ceil(_STRIP_PIXELS / width / factor)
    strips = [_plain(image.crop((0, x, width, min(x + rows, height)))).reduce(factor) for x in range(0, height, rows)]
    small = Image.new(strips[0].mode, (strips[0].width, sum(x.height for x in strips)))
    for number, strip in enumerate(strips):
        small.paste(strip, (0, number * rows // factor))
    return small


def _plain(image: Image.Image) -> Image.Image:
    """In a mode whose pixels can be averaged, and that its colour profile still fits."""
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "CMYK") else image.convert("RGB")


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if profile:
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # Viewers pass over a broken profile too.
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
