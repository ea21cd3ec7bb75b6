"""The queries of one split, with their features."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from vmr_zoo.data.crops import MOST_CLIPS, random_crop
from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.samples import CLIP_TOLERANCE, NO_FEATURES, Preprocessing
from vmr_zoo.data.transforms import Transform, transformed
from vmr_zoo.tokens import tokenize
from vmr_zoo.types import Annotation, HighlightAnnotation, Sample, pool_clips

Entry = tuple[Tensor, ...]

_FEWEST_SAMPLES = 512
_DRAWS = 1000  # Of other videos, for one sample.


class FeatureCache:
    """Keeps what it is asked for until `limit` bytes are taken, and evicts nothing.

    Each epoch reads everything once, in a new order, so no entry is more worth keeping than another. A forked
    data-loader worker shares the entries of its parent. It adds none, or each worker would hold its own copies.
    """

    def __init__(self, limit: float) -> None:
        self.limit, self.size, self.full = limit, 0, limit == 0
        self._entries: dict[Hashable, Entry] = {}

    def get(self, key: Hashable, make: Callable[[], Entry]) -> Entry:
        """The entry, which the caller must not change."""
        if (entry := self._entries.get(key)) is None:
            entry = make()
            size = sum(x.untyped_storage().nbytes() for x in set(entry))
            self.full = self.full or self.size + size > self.limit
            if not self.full and get_worker_info() is None:
                self._entries[key] = entry
                self.size += size
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is spawned starts empty."""
        return FeatureCache, (self.limit,)


@dataclass
class MomentDataset(Dataset[Sample]):
    """Reads a sample's features when it is first asked for. An `Audit` has passed their shapes.

    Attributes:
        annotations: Whose labels to give.
        queries: Whose sentences to give with them: the same records, unless queries are shuffled.
        videos: Whose videos, likewise.
        video: A store per stream; none for a model that is blind.
        text: None where no text features are read.
        textless: The qids whose text features are an empty sequence.
        resampled: The stores whose steps are averaged or repeated to fit the others' clips.
        pooled: Each sentence's `pooler_output`, where that is read.
        clips: The number of each video's clips, before any pooling.
        whole_up_to: A video of more seconds than these comes with its unpooled clips, to be read in chunks.
        crops: The clips of a crop, for the long videos of a train split.
        has_targets: False for weak supervision. With nothing to crop around, the model chooses its crop itself.
        transforms: Those of a train split.
    """

    annotations: Sequence[Annotation]
    queries: Sequence[Annotation]
    videos: Sequence[Annotation]
    video: Sequence[FeatureStore]
    text: FeatureStore | None
    text_dim: int
    preprocessing: Preprocessing
    cache: FeatureCache
    textless: Container[int | str]
    resampled: Container[FeatureStore] = ()
    pooled: FeatureStore | None = None
    clips: Mapping[str, int] = field(default_factory=dict)
    whole_up_to: float = math.inf
    crops: Mapping[str, int] = field(default_factory=dict)
    has_targets: bool = True
    has_pseudo_labels: bool = False
    transforms: Sequence[Transform] = ()

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, item: int | tuple[int, int]) -> Sample:
        """An index may come with the seed of its crop and its transforms."""
        index, seed = item if isinstance(item, tuple) else (item, None)
        sample = self._whole(index)
        if self.has_targets and (size := self.crops.get(self.videos[index].vid)):
            sample = random_crop(sample, size, self.preprocessing.max_clips, seed)
        return transformed(sample, self.transforms, seed, partial(self._others, index)) if self.transforms else sample

    def _whole(self, index: int) -> Sample:
        labels, query, shown = self.annotations[index], self.queries[index], self.videos[index]
        text_key = "text", query.qid, self.text_dim, self.preprocessing.scale_text
        (text,) = self.cache.get(text_key, lambda: self._text(query))
        is_long = bool(self.video) and (labels.duration > self.whole_up_to or shown.vid in self.crops)
        key = "video", shown.vid, shown.duration, self.preprocessing, is_long
        video, clip_spans, *unpooled = self.cache.get(key, lambda: self._video(shown, is_long))
        if labels.duration != shown.duration:  # Another record's video is stretched to that of the labels.
            clip_spans = clip_spans * (labels.duration / shown.duration)
        shared = self.preprocessing.shared(text, self._pooled(query))
        record, clips = replace(labels, query=query.query), unpooled[0] if unpooled else None
        return Sample(record, video, text, clip_spans, *shared, clips, preprocessing=self.preprocessing)

    def _others(self, index: int, rng: Generator) -> Iterator[Sample]:
        showing = self.videos_by_sentence[tuple(tokenize(self.annotations[index].query))]
        for other in (int(rng.integers(len(self))) for _ in range(_DRAWS)):
            if self.videos[other].vid not in showing:
                yield self._whole(other)

    @cached_property
    def videos_by_sentence(self) -> dict[tuple[str, ...], set[str]]:
        vids = defaultdict(set)
        for x in self.annotations:
            vids[tuple(tokenize(x.query))].add(x.vid)
        return vids

    @property
    def parts(self) -> Sequence["MomentDataset"]:
        """As in `MixedDataset`."""
        return (self,)

    def untransformed(self) -> Self:
        """For what is fitted to the training data as it is."""
        return replace(self, transforms=())

    def batch_size(self, usual: int) -> int:
        """For scoring: fewer queries where the videos are so long that a usual batch would fill the memory."""
        longest = max((self.clips.get(x.vid, 1) for x in self.videos), default=1)
        if all(x.duration <= self.whole_up_to for x in self.annotations):
            longest = min(longest, self.preprocessing.max_clips or longest)
        return max(min(usual, usual * MOST_CLIPS // longest), 1)

    @property
    def lengths(self) -> list[float]:
        """In seconds, of the videos or their crops."""
        durations = {x.vid: x.duration for x in self.annotations}
        return [x * self.crops[vid] / self.clips[vid] if vid in self.crops else x for vid, x in durations.items()]

    def epoch(self) -> Self:
        """The samples of a training epoch. A few long videos each give several crops, up to as many as they hold."""
        if not (self.crops and self.has_targets):
            return self
        wanted, held = math.ceil(_FEWEST_SAMPLES / len(self)), {x: self.clips[x] // n for x, n in self.crops.items()}
        return self.subset([n for n, x in enumerate(self.videos) for _ in range(min(wanted, held.get(x.vid, 1)))])

    def subset(self, indices: Sequence[int]) -> Self:
        annotations, queries, videos = ([x[n] for n in indices] for x in (self.annotations, self.queries, self.videos))
        return replace(self, annotations=annotations, queries=queries, videos=videos)

    def preload(self) -> None:
        """Read samples until the cache holds them all, or is full."""
        for index in range(len(self)):
            if self.cache.full:
                break
            self._whole(index)

    def _text(self, query: Annotation) -> Entry:
        if self.text and query.qid in self.textless:
            return (torch.zeros(0, self.text_dim),)
        features = NO_FEATURES if self.text is None else self.text.read(query.qid)
        return (self.preprocessing.text(features),)

    def _pooled(self, query: Annotation) -> Tensor | None:
        if (store := self.pooled) is None:
            return None
        if query.qid in self.textless:
            return torch.zeros(1, (self.preprocessing.stream_dims or ())[self.preprocessing.shared_stream or 0])
        return self.cache.get(("pooled", query.qid), lambda: (store.read(query.qid),))[0]

    def _video(self, record: Annotation, is_long: bool) -> Entry:
        preprocessing = self.preprocessing
        features = preprocessing.trimmed(record, self._joined_streams(record.vid)) if self.video else NO_FEATURES
        if self.video and isinstance(record, HighlightAnnotation):
            features, preprocessing = _within_ratings(features, preprocessing, record)
        clips = preprocessing.scaled(features)
        entry = pool_clips(clips, preprocessing.max_clips), preprocessing.clip_spans(record, features)
        return (*entry, clips) if is_long else entry

    def _joined_streams(self, vid: str) -> Tensor:
        streams = [(store.read(vid), store in self.resampled) for store in self.video]
        clips = min(len(x) for x, resampled in streams if not resampled)
        return torch.cat(
            [F.adaptive_avg_pool1d(x.T, clips).T if resampled else x[:clips] for x, resampled in streams], 1
        )


def _within_ratings(
    features: Tensor, preprocessing: Preprocessing, record: HighlightAnnotation
) -> tuple[Tensor, Preprocessing]:
    """Drop the clips past the last rated one: they have no label, and a rating of 0 would be one.

    Features of no stated length that are about as many as the rated clips are those clips, one for one.
    """
    count, seconds = record.rated_clips
    if preprocessing.clip_seconds is None:
        if abs(len(features) - count) > CLIP_TOLERANCE:
            return features, preprocessing
        return features[:count], replace(preprocessing, clip_seconds=seconds)
    return features[: max(math.ceil(record.duration / preprocessing.clip_seconds - 0.5), 1)], preprocessing
