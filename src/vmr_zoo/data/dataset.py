"""The queries of one split, with their features."""

import math
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.samples import CLIP_TOLERANCE, NO_FEATURES, Preprocessing, Sample
from vmr_zoo.types import Annotation, HighlightAnnotation

Entry = tuple[Tensor, ...]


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
            size = sum(x.untyped_storage().nbytes() for x in entry)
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
        cut_at: The clips past this many are dropped, however long the video is.
        pooled: Each sentence's `pooler_output`, where that is read.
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
    cut_at: int | None = None
    pooled: FeatureStore | None = None

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int) -> Sample:
        labels, query, shown = self.annotations[index], self.queries[index], self.videos[index]
        text_key = "text", query.qid, self.text_dim, self.preprocessing.scale_text
        (text,) = self.cache.get(text_key, lambda: self._text(query))
        key = "video", shown.vid, shown.duration, self.preprocessing
        video, clip_spans = self.cache.get(key, lambda: self._video(shown))
        video, clip_spans = video[: self.cut_at], clip_spans[: self.cut_at]
        # Another record's video is stretched to the duration that the labels refer to.
        clip_spans = clip_spans * (labels.duration / shown.duration)
        shared = self.preprocessing.shared(text, self._pooled(query))
        return Sample(replace(labels, query=query.query), video, text, clip_spans, *shared)

    def subset(self, indices: Sequence[int]) -> Self:
        annotations, queries, videos = ([x[n] for n in indices] for x in (self.annotations, self.queries, self.videos))
        return replace(self, annotations=annotations, queries=queries, videos=videos)

    def preload(self) -> None:
        """Read samples until the cache holds them all, or is full."""
        for index in range(len(self)):
            if self.cache.full:
                break
            self[index]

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

    def _video(self, record: Annotation) -> Entry:
        preprocessing = self.preprocessing
        features = preprocessing.trimmed(record, self._joined_streams(record.vid)) if self.video else NO_FEATURES
        if self.video and isinstance(record, HighlightAnnotation):
            features, preprocessing = _within_ratings(features, preprocessing, record)
        return preprocessing.video(features), preprocessing.clip_spans(record, features)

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


def dataset_of(loader: Any) -> MomentDataset | None:
    """That of a trainer's data loader, if it is the zoo's."""
    dataset = getattr(loader, "dataset", None)
    return dataset if isinstance(dataset, MomentDataset) else None
