"""Stored arrays, whose shape is known before their values are read. No file is ever unpickled."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import numpy as np
import torch
from numpy.lib import format as npy
from safetensors import safe_open
from torch import Tensor

from vmr_zoo import limits
from vmr_zoo.errors import InputError, require

_PUBLISHED_KEYS = {"last_hidden_state": "token"}  # TVSum's text files hold `token` and `text`.


class Stored(NamedTuple):
    shape: Sequence[int]
    load: Callable[[], Any]
    name: str = ""  # Within its file, where that names its arrays.


def feature_shape(stored: Sequence[int], what: str) -> tuple[int, int]:
    """(steps, width). Further axes of size 1, as pooling or a batch of one leaves them, do not count."""
    shape = stored = tuple(stored)
    if len(stored) > 2:
        # Of (1, 1, 1, 1024), the first axis stays: it is one clip, or one word.
        first, rest = stored[0], [size for size in stored[1:] if size != 1] or [1]
        shape = tuple(rest) if first == 1 and len(rest) > 1 else (first, *rest)
    require(
        len(shape) == 2 and min(shape) > 0, f"{what} must be a non-empty (steps, width) array, but has shape {stored}."
    )
    require(
        shape[0] <= limits.STEPS and math.prod(shape) <= limits.ARRAY_VALUES,
        f"{what} has shape {stored}, past the limit of {limits.STEPS:,} steps and {limits.ARRAY_VALUES:,} values.",
    )
    return shape[0], shape[1]


def as_features(array: Any, what: str) -> Tensor:
    """An array or tensor of any real type as (steps, width) float32. `what` names it in errors."""
    array = array if isinstance(array, Tensor) else np.asarray(array)
    real = not array.is_complex() if isinstance(array, Tensor) else array.dtype.kind in "fiub"
    require(real, f"{what} must hold numbers, but holds {array.dtype}.")
    array = array.reshape(feature_shape(array.shape, what))
    with np.errstate(over="ignore"):
        features = (
            array.detach().cpu().float() if isinstance(array, Tensor) else torch.from_numpy(array.astype(np.float32))
        )
    require(bool(features.isfinite().all()), f"{what} holds NaN or infinity.")
    return features


def choose(names: Sequence[str], key: str) -> str:
    """The only array, or else the one called `key`, here or in a published data set."""
    found = names if len(names) == 1 else [x for x in (key, _PUBLISHED_KEYS.get(key)) if x in names]
    require(bool(found), f"it holds the arrays {list(names)}. Name the right one {key!r}.")
    return str(found[0])


def _npy_stream(file: IO[bytes], size: int) -> Stored:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    values = math.prod(shape)
    whole = dtype.hasobject or values > limits.ARRAY_VALUES or file.tell() + values * dtype.itemsize <= size
    require(whole, "it is truncated.")
    file.seek(0)
    return Stored(shape, lambda: npy.read_array(file, allow_pickle=False))


@contextmanager
def _npy(path: Path, key: str) -> Iterator[Stored]:
    with path.open("rb") as file:
        yield _npy_stream(file, path.stat().st_size)


@contextmanager
def _npz(path: Path, key: str) -> Iterator[Stored]:
    with ZipFile(path) as archive:
        name = choose([x.removesuffix(".npy") for x in archive.namelist()], key)
        with archive.open(f"{name}.npy") as file:
            yield _npy_stream(file, archive.getinfo(f"{name}.npy").file_size)._replace(name=name)


@contextmanager
def _pt(path: Path, key: str) -> Iterator[Stored]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zipfile(path))
    except UnpicklingError:
        raise InputError("it holds more than tensors and plain values. Save a tensor alone.") from None
    name = ""
    if isinstance(content, dict):
        name = choose([name for name, x in content.items() if isinstance(x, Tensor)], key)
        content = content[name]
    require(isinstance(content, Tensor), f"it holds a {type(content).__name__}. Save one tensor.")
    yield Stored(content.shape, content.clone, name)


@contextmanager
def _safetensors(path: Path, key: str) -> Iterator[Stored]:
    with safe_open(path, "pt") as file:
        name = choose(file.keys(), key)
        yield Stored(file.get_slice(name).get_shape(), lambda: file.get_tensor(name), name)


READERS = {".npz": _npz, ".npy": _npy, ".pt": _pt, ".safetensors": _safetensors}
