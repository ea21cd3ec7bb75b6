"""Where a query's best moments may lie: turbovec indexes of the mean of every few clips."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor
from turbovec import TurboQuantIndex

from vmr_zoo.vectors import unit
from vmr_zoo.video.cache import Extent, VideoCache, short_hash
from vmr_zoo.video.jobs import progress_bars, tracked

POOLED_CLIPS = 4

_FORMAT_VERSION = 2
_SHARDS = 16  # A new video costs the rebuilding of one.
_STRIDE = 2  # Means overlap, as one that straddles a peak would hide it.
_NEIGHBOURS = 64  # Per shard, at first.


class _Means(NamedTuple):
    centre: np.ndarray  # Frames have much in common, on which no bits should be spent.
    offsets: TurboQuantIndex


class _Shard(NamedTuple):
    digests: list[str]
    firsts: np.ndarray  # Where each video's means begin.
    means: _Means

    def places(self, direction: np.ndarray) -> Iterator[tuple[float, str, int]]:
        """Each mean's product, video and first clip, best first. The search widens when its results are used up."""
        (centre, offsets), count, given = self.means, _NEIGHBOURS, set()
        while True:
            (products,), (rows,) = offsets.search(_padded(direction[None]), count)
            videos = self.firsts.searchsorted(rows, "right") - 1
            firsts = (rows - self.firsts[videos]) * _STRIDE
            products = products + direction @ centre
            for product, video, first in zip(products.tolist(), videos.tolist(), firsts.tolist(), strict=True):
                if (video, first) not in given:
                    given.add((video, first))
                    yield product, self.digests[video], first
            if len(rows) < count:
                return
            count *= 8


class Index:
    """Four bits per dimension, and no clustering: a sentence lies far from all frames, so clusters would mislead it.

    Args:
        extents: The videos, by digest.
        home: Their folder. The index is stored under its name, and a shard is rebuilt if its videos are others.
        earlier: An index whose shards are shared, where their videos are the same.
    """

    def __init__(
        self, extents: Mapping[str, Extent], cache: VideoCache, home: Path, earlier: "Index | None" = None
    ) -> None:
        self._extents, self._cache = extents, cache
        self._folder = cache.folder / f"index-{_FORMAT_VERSION}" / short_hash(str(home))
        members = defaultdict(list)
        for digest in sorted(extents):
            members[int(digest[:4], 16) % _SHARDS].append(digest)
        kept = {tuple(x.digests): x for x in earlier._shards} if earlier else {}
        with progress_bars() as bars:
            self._shards: list[_Shard] = [
                kept.get(tuple(digests)) or self._shard(number, digests)
                for number, digests in tracked(bars, members.items(), "index", len(members))
            ]

    def places(self, direction: np.ndarray) -> Iterator[tuple[str, int]]:
        """A video's digest and the first of a few of its clips, in the order of their mean's product with a vector."""
        return (x[1:] for x in heapq.merge(*(x.places(direction) for x in self._shards), reverse=True))

    def _shard(self, number: int, digests: list[str]) -> _Shard:
        clips = [self._extents[x].clips for x in digests]
        path, metadata = self._folder / f"{number}.safetensors", {"videos": short_hash((digests, clips))}
        if (means := _read(path, metadata)) is None:
            with self._cache.claim(short_hash(str(path)), wait=True):
                if (means := _read(path, metadata)) is None:  # Another process may have built it meanwhile.
                    means = self._build(digests)
                    offsets = np.frombuffer(means.offsets.to_bytes(), np.uint8)
                    self._cache.save(path, save({"centre": means.centre, "offsets": offsets}, metadata))
        return _Shard(digests, np.cumsum([0, *(len(_firsts(x)) for x in clips[:-1])]), means)

    def _build(self, digests: list[str]) -> _Means:
        videos = [_pooled(torch.from_numpy(self._cache.read(x))) for x in digests]
        centre, offsets = np.mean([x.mean(0) for x in videos], 0), TurboQuantIndex(bit_width=4)
        for means in videos:
            offsets.add(_padded(means - centre))
        return _Means(centre, offsets)


def _read(path: Path, metadata: dict[str, str]) -> _Means | None:
    with suppress(OSError, SafetensorError, ValueError), safe_open(path, "np") as file:
        if file.metadata() == metadata:
            return _Means(file.get_tensor("centre"), TurboQuantIndex.from_bytes(file.get_tensor("offsets").tobytes()))
    return None


def _firsts(clips: int) -> range:
    return range(0, max(clips - POOLED_CLIPS, 0) + _STRIDE, _STRIDE)


def _pooled(clips: Tensor) -> np.ndarray:
    """A last group that is not full reaches back, so that one odd frame at a video's end does not stand alone."""
    size = min(POOLED_CLIPS, len(clips))
    firsts = torch.tensor(_firsts(len(clips))).clamp(max=len(clips) - size)
    return F.embedding_bag(firsts[:, None] + torch.arange(size), unit(clips).nan_to_num(), mode="mean").numpy()


def _padded(rows: np.ndarray) -> np.ndarray:
    """turbovec takes only widths that 8 divides."""
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))
