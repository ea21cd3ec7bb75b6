"""Which videos are worth reading for a query: Faiss indexes of the mean of every few clips."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from vmr_zoo.video.cache import Extent, VideoCache, short_hash
from vmr_zoo.video.jobs import progress_bars, tracked
from vmr_zoo.video.search.scores import Query, unit

_FORMAT_VERSION = 1
_POOLED_CLIPS = 4
_SHARDS = 64  # A new video costs the rebuilding of one.
_NEIGHBOURS = 256  # Per shard.


class _Shard(NamedTuple):
    digests: list[str]
    ends: np.ndarray  # Where each video's vectors end.
    vectors: Any  # A `faiss.Index`.


class Index:
    """One byte per dimension, and no clustering: a sentence lies far from all frames, so clusters would mislead it.

    Args:
        extents: The videos, by digest.
        home: Their folder. The index is stored under its name, and a shard is rebuilt if its videos are others.
    """

    def __init__(
        self, extents: Mapping[str, Extent], cache: VideoCache, home: Path, earlier: "Index | None" = None
    ) -> None:
        self._extents, self._cache = extents, cache
        self._folder = cache.folder / f"index-{_FORMAT_VERSION}" / short_hash(str(home))
        members = defaultdict(list)
        for digest in sorted(extents):
            members[int(digest[:4], 16) % _SHARDS].append(digest)
        with progress_bars() as bars:
            kept = {tuple(x.digests): x for x in earlier._shards} if earlier else {}
            self._shards: list[_Shard] = [
                kept.get(tuple(digests)) or self._shard(number, digests)
                for number, digests in tracked(bars, members.items(), "index", len(members))
            ]

    def shortlist(self, query: Query) -> list[str]:
        """Digests, in the order of each video's best few clips."""
        best: dict[str, float] = {}
        for shard in self._shards:
            (scores,), (rows,) = shard.vectors.search(query.direction[None], min(_NEIGHBOURS, shard.vectors.ntotal))
            videos, firsts = np.unique(shard.ends.searchsorted(rows, "right"), return_index=True)
            best.update(zip([shard.digests[x] for x in videos], scores[firsts].tolist(), strict=True))
        return sorted(best, key=lambda digest: -best[digest])

    def _shard(self, number: int, digests: list[str]) -> _Shard:
        clips = [self._extents[x].clips for x in digests]
        path, metadata = self._folder / f"{number}.safetensors", {"videos": short_hash((digests, clips))}
        if (vectors := _read(path, metadata)) is None:
            with self._cache.claim(short_hash(str(path)), wait=True):
                if (vectors := _read(path, metadata)) is None:  # Another process may have built it meanwhile.
                    vectors = self._build(digests)
                    self._cache.save(path, save({"index": faiss.serialize_index(vectors)}, metadata))
        return _Shard(digests, np.cumsum(np.ceil(np.divide(clips, _POOLED_CLIPS))), vectors)

    def _build(self, digests: list[str]) -> Any:
        means = np.concatenate([_pooled(unit(self._cache.read(x))) for x in digests])
        vectors = faiss.IndexScalarQuantizer(means.shape[1], faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT)
        vectors.train(means)  # It learns each dimension's range.
        vectors.add(means)
        return vectors


def _read(path: Path, metadata: dict[str, str]) -> Any:
    with suppress(OSError, SafetensorError, RuntimeError), safe_open(path, "np") as file:
        if file.metadata() == metadata:
            return faiss.deserialize_index(file.get_tensor("index"))
    return None


def _pooled(clips: np.ndarray) -> np.ndarray:
    """A last group that is not full reaches back, so that one odd frame at a video's end does not stand alone."""
    size = min(_POOLED_CLIPS, len(clips))
    firsts = np.arange(0, len(clips), _POOLED_CLIPS).clip(max=len(clips) - size)
    return clips[firsts[:, None] + np.arange(size)].mean(1)
