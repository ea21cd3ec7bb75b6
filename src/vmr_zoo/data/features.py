"""Feature stores: one array per video or per query, in a folder or in an HDF5 file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import h5py
import numpy as np
import torch
from torch import Tensor

from vmr_zoo.errors import InputError, require


def as_features(array: Any, what: str) -> Tensor:
    """An array or tensor of any numeric type as (steps, width) float32. `what` names it in errors."""
    if not isinstance(array, Tensor):
        array = np.asarray(array)
        require(array.dtype.kind in "fiu", f"{what} must hold numbers, but holds {array.dtype}.")
        array = torch.from_numpy(array.astype(np.float32))
    features = array.detach().cpu().float()
    require(
        features.ndim == 2 and features.numel() > 0,
        f"{what} must be a non-empty (steps, width) array, but has shape {tuple(features.shape)}.",
    )
    require(bool(features.isfinite().all()), f"{what} holds NaN or infinity.")
    return features


class FeatureStore(ABC):
    """Arrays by id.

    Args:
        path: The folder or file.
        key: The array's name, where an npz file or an HDF5 group holds several.
        prefixes: What may stand before the id in an entry's name.
    """

    suffixes: Sequence[str] = ("",)

    def __init__(self, path: Path, key: str, prefixes: Sequence[str]) -> None:
        self.path, self.key, self.prefixes = path, key, prefixes

    @abstractmethod
    def _has(self, name: str) -> bool: ...

    @abstractmethod
    def _load(self, name: str) -> Any: ...

    def _names(self, id_: int | str) -> list[str]:
        return [f"{prefix}{id_}{suffix}" for prefix in self.prefixes for suffix in self.suffixes]

    def __contains__(self, id_: int | str) -> bool:
        return any(map(self._has, self._names(id_)))

    def locate(self, id_: int | str) -> Path:
        """Where the entry is, or where it belongs."""
        return self.path / self._name(id_)

    def _name(self, id_: int | str) -> str:
        names = self._names(id_)
        return next(filter(self._has, names), names[0])

    def _choose(self, arrays: list[str]) -> str:
        if len(arrays) == 1:
            return arrays[0]
        require(self.key in arrays, f"it holds the arrays {arrays}. Name the right one {self.key!r}.")
        return self.key

    def read(self, id_: int | str) -> Tensor:
        """(steps, width) in float32."""
        name = self._name(id_)
        try:
            array = self._load(name)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, ZlibError) as error:
            raise InputError(f"Cannot read {self.path / name}: {error}") from None
        return as_features(array, str(self.path / name))


class FolderStore(FeatureStore):
    """A file per id: `{id}.npz` or `{id}.npy`."""

    suffixes = (".npz", ".npy")

    def _has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def _load(self, name: str) -> Any:
        with (self.path / name).open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if isinstance(stored, np.ndarray):
                return stored
            return stored[self._choose(stored.files)]


class HDF5Store(FeatureStore):
    """A dataset per id, or a group that holds one, as ActivityNet's `{vid}/c3d_features`."""

    _opened: tuple[int, h5py.File] | None = None

    @property
    def _file(self) -> h5py.File:
        # A handle serves one process: a data-loader worker opens its own.
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                self._opened = os.getpid(), h5py.File(self.path, "r")
            except OSError as error:
                raise InputError(f"Cannot read {self.path} as HDF5: {error}") from None
        return self._opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def _has(self, name: str) -> bool:
        return name in self._file

    def _load(self, name: str) -> Any:
        entry = self._file[name]
        if isinstance(entry, h5py.Group):
            entry = entry[self._choose(list(entry))]
        require(isinstance(entry, h5py.Dataset), "it is a group of groups. Store one (steps, width) dataset per id.")
        return entry[()]


def video_store(path: Path) -> FeatureStore:
    return FolderStore(path, "features", [""]) if path.is_dir() else HDF5Store(path, "features", [""])


def text_store(path: Path) -> FeatureStore:
    if path.is_dir():
        return FolderStore(path, "last_hidden_state", ["qid", ""])
    return HDF5Store(path, "last_hidden_state", ["", "qid"])
