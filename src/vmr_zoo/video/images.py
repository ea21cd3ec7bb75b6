"""Reading the picture of a query."""

from contextlib import suppress
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from vmr_zoo.errors import InputError

# Pillow knows more, but hands some, such as EPS, to other programs.
_IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]
_IMAGE_SIDE = 1024  # More than an encoder reads.


def read_image(source: str | PathLike[str] | BinaryIO) -> np.ndarray:
    """(height, width, 3) sRGB as a viewer shows it: upright, and on white where it is transparent."""
    file = Path(source).expanduser() if isinstance(source, str | PathLike) else source
    name = file if isinstance(file, Path) else "the image"
    Image.init()
    try:
        with Image.open(file, formats=[x for x in _IMAGE_FORMATS if x in Image.OPEN]) as stored:
            stored.draft(None, (_IMAGE_SIDE, _IMAGE_SIDE))
            return np.array(_srgb(ImageOps.exif_transpose(stored)))
    except UnidentifiedImageError:
        raise InputError(f"Cannot read {name}: it is no JPEG, PNG, WebP or the like. Save it as one.") from None
    except Image.DecompressionBombError:
        raise InputError(f"Cannot read {name}: it has too many pixels. Save a smaller copy.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "it is truncated or damaged. Copy or save it again"
        raise InputError(f"Cannot read {name}: {reason}.") from None


def _srgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them.
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)).convert("RGB")
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if profile:
        from PIL import ImageCms

        srgb = ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # Viewers pass over a broken profile too.
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
