"""A frame's colours as BT.709 RGB, which is what the encoders were trained on and what any screen shows."""

from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from vmr_zoo.errors import InputError

# swscale's quickest conversion darkens by a level or two, which an encoder does not mind and a copy would show.
ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

# ITU-T H.273's numbers for matrices. A frame with any other counts as untagged.
_IN_SWSCALE = (0, 1, 4, 5, 6, 7, 9)
_CONSTANT_LUMINANCE = 10
_UNREAD = {
    8: "YCgCo",
    11: "SMPTE ST 2085",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

_WHITE = 203.0  # cd/m² of a white sheet in an HDR picture (ITU-R BT.2408).
_GAMMA = 2.4  # Of an SDR screen (ITU-R BT.1886).
_KNEE = 0.6  # Light up to this fraction of white is left as it is.
_D65 = (0.3127, 0.3290)
_BT709 = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_WIDE = {ColorPrimaries.BT2020.value: _BT2020, ColorPrimaries.SMPTE432.value: ((0.68, 0.32), (0.265, 0.69), _BT709[2])}
_PQ, _HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67


def check_colours(path: Path, stream: av.VideoStream) -> None:
    if name := _UNREAD.get(stream.codec_context.colorspace):
        raise InputError(f"{path} is in the colour space {name}, which cannot be read. Convert it to BT.709.")


def matrix_of(frame: av.VideoFrame) -> Colorspace | None:
    """What swscale is to take for the frame's matrix, or None if its tag will do."""
    if frame.colorspace in _IN_SWSCALE:
        return None
    if frame.color_primaries == ColorPrimaries.BT2020 or frame.colorspace == _CONSTANT_LUMINANCE:
        return Colorspace.BT2020
    # Players go by the size, where swscale would always take BT.601.
    is_hd = min(frame.width, frame.height) >= 720 or max(frame.width, frame.height) >= 1280
    return Colorspace.ITU709 if is_hd else Colorspace.ITU601


def needs_mapping(frame: av.VideoFrame) -> bool:
    """Whether it is HDR, or has a wide gamut."""
    return frame.color_trc in (_PQ, _HLG) or frame.color_primaries in _WIDE or frame.colorspace == _CONSTANT_LUMINANCE


def rgb(frame: av.VideoFrame, size: tuple[int, int] | None = None, *, quick: bool = False) -> np.ndarray:
    """(height, width, 3) uint8, resized first if `size` gives a width and a height."""
    width, height = size or (frame.width, frame.height)
    options: dict[str, Any] = {"width": width, "height": height, "src_colorspace": matrix_of(frame), "threads": 1}
    if not needs_mapping(frame):
        return frame.to_ndarray(format="rgb24", interpolation=None if quick else ACCURATE, **options)
    if is_constant := frame.colorspace == _CONSTANT_LUMINANCE:
        options |= {"dst_colorspace": "BT2020", "dst_color_range": ColorRange.MPEG, "channel_last": True}
    signal = frame.to_ndarray(format="yuv444p16le" if is_constant else "rgb48le", interpolation=ACCURATE, **options)
    # In strips, which stay in the CPU's cache.
    strips = np.array_split(signal, max(1, width * height // 2**15))
    signals = map(_from_constant_luminance, strips) if is_constant else strips
    return np.concatenate([_to_sdr(x, frame.color_trc, frame.color_primaries) for x in signals])


def _from_constant_luminance(codes: np.ndarray) -> np.ndarray:
    """16-bit Yc'Cbc'Crc' to R'G'B', by ITU-R BT.2020, table 4. Green follows from the others in linear light."""
    luma, cb, cr = np.moveaxis((codes / np.float32(256) - (16, 128, 128)) / (219, 224, 224), -1, 0)
    red, blue = luma + cr * np.where(cr > 0, 0.9936, 1.7184), luma + cb * np.where(cb > 0, 1.5816, 1.9404)
    y, r, b = (np.where(x < 0.081, x / 4.5, ((np.abs(x) + 0.099) / 1.099) ** (1 / 0.45)) for x in (luma, red, blue))
    g = np.maximum((y - 0.2627 * r - 0.0593 * b) / 0.6780, 0)
    green = np.where(g < 0.018, 4.5 * g, 1.099 * g**0.45 - 0.099)
    return (np.stack([red, green, blue], -1).clip(0, 1) * (255 << 8)).round().astype(np.uint16)


def _to_sdr(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """16-bit R'G'B' to light, to BT.709's primaries, through a roll-off of the highlights, to 8 bits.

    swscale can do this too, but takes seconds to set up for each file, and either clips highlights or dims all else.
    """
    gamut = _WIDE.get(primaries, _BT709 if primaries == ColorPrimaries.BT709 else _BT2020)
    light, to_xyz = _light(transfer).take(signal.reshape(-1, 3).T), _to_xyz(gamut)
    if transfer == _HLG:  # Scene light to that of a screen of 1,000 cd/m² (the OOTF of ITU-R BT.2100, table 5).
        light *= (to_xyz[1] @ light) ** 0.2 * (1000 / _WHITE)
    light = np.maximum(np.linalg.solve(_to_xyz(_BT709), to_xyz) @ light, 0)
    if transfer in (_PQ, _HLG):  # Reinhard's curve from the knee on. One gain for all channels keeps the hue.
        peak = np.maximum(light.max(0), _KNEE)
        light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    return (np.minimum(light, 1) ** (1 / _GAMMA) * 255 + 0.5).astype(np.uint8).T.reshape(signal.shape)


@cache
def _light(transfer: int) -> np.ndarray:
    """For each 16-bit code, by ITU-R BT.2100, tables 4 and 5. White is 1, except in HLG's scene light."""
    code = np.minimum(np.arange(2**16) / (255 << 8), 1)  # swscale puts full scale at 255 << 8.
    if transfer == _PQ:
        root = code ** (32 / 2523)
        light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305) * 10000 / _WHITE
    elif transfer == _HLG:
        light = np.where(code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        light = code**_GAMMA
    return light.astype(np.float32)


@cache
def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    """The matrix from linear RGB to CIE XYZ, given each primary's chromaticity."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)], np.float32).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
