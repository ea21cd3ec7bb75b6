"""From one query's raw features to a sample, and from samples to a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation, Batch, Sample, even_spans, pool_clips

CLIP_TOLERANCE = 2
"""Feature extractors disagree on a video's last clips. Counts further apart than this are a mistake."""

NO_FEATURES = torch.zeros(1, 0)
"""One step of width 0 stands for features that the data lacks or the model does not read."""

_ALIKE = "Give the trainer one DataModule with all the roots, which prepares them alike."
_MUST_AGREE = {
    "stream_dims": ("the widths of their video streams", "Use the same streams, in the same order."),
    "fingerprint": ("their encoder", "Extract them with one encoder."),
    "max_clips": ("max_clips", "Give one value as --data.max_clips."),
    "shared_stream": ("the stream that shares the sentence's space", "Name it with --data.shared_stream."),
    "pooled_sentence": ("having a pooler_output", "Store the text features of all of them alike."),
    **{name: (name, _ALIKE) for name in ("scale_text", "scale_video", "clip_limit")},
}


class Needs(NamedTuple):
    """What a model reads. The rest need not exist."""

    video: bool = True
    text: bool = True
    windows: bool = True  # In training. Without them, no training query is repaired or left out.
    scaled_text: bool = True  # As `Preprocessing.scale_text`.
    clip_limit: int | None = None  # As `Preprocessing.clip_limit`.
    cosine: bool = False  # It takes the cosine of clips and sentence, if they prove to share a space.
    shared_space: bool = False  # It rests on that cosine.
    pooling: bool = True  # Whether the data's `max_clips` applies.
    trained: "Preprocessing | None" = None  # A trained model is scored with its own pooling and sentence vectors.
    whole_up_to: float = 0.0  # In seconds. It may read a longer video in chunks. 0 until it is trained.
    scaled_video: bool = True  # As `Preprocessing.scale_video`.


@dataclass(frozen=True)
class Preprocessing:
    """What happens to raw features before a model sees them. A checkpoint carries it, for `retrieve()`.

    Attributes:
        stream_dims: The widths of the streams joined in a clip, each of which is scaled to unit length.
            None for a single stream.
        clip_seconds: The length of a clip. None spreads the clips evenly over the video.
        max_clips: A video or a chunk with more clips is average-pooled to this many.
        encoder: The Hub id or folder of the encoder that made the features, if `vmr-zoo extract` made them.
        fingerprint: The hash of that encoder.
        token_features: Whether the text features are known to be that encoder's last hidden state for each token, as
            those of a converted model are. `vmr-zoo extract` stores one vector for a sentence.
        scale_text: Whether each word is scaled to unit length. Some converted models were trained without that.
        clip_limit: The clips at which a converted model's original cut a video. The one or two that an extractor
            may give beyond them are dropped.
        shared_stream: The index of the stream that shares a space with the sentence's vector, if the model reads that.
        pooled_sentence: Whether that vector was stored beside the words, as `pooler_output`. If not, it is their mean.
        related: Whether clips and sentences share a space, as known or measured in training. None if it is unknown.
        chunk_seconds: The length of a long video's chunks, the 90th percentile of the training videos.
        scale_video: Whether each stream of a clip is scaled to unit length. CPL's own code trains without that.
    """

    stream_dims: tuple[int, ...] | None = None
    clip_seconds: float | None = None
    max_clips: int | None = None
    encoder: str | None = field(default=None, compare=False)
    fingerprint: str | None = None
    token_features: bool = False
    scale_text: bool = True
    clip_limit: int | None = None
    shared_stream: int | None = None
    pooled_sentence: bool = False
    related: bool | None = field(default=None, compare=False)
    chunk_seconds: float | None = field(default=None, compare=False)
    scale_video: bool = True

    def __call__(self, annotation: Annotation, video: Tensor, text: Tensor, pooled: Tensor | None = None) -> Sample:
        video, text = self.trimmed(annotation, video), self.text(text)
        clips, spans = self.scaled(video), self.clip_spans(annotation, video)
        video = pool_clips(clips, self.max_clips)
        return Sample(annotation, video, text, spans, *self.shared(text, pooled), clips, preprocessing=self)

    def shared(self, words: Tensor, pooled: Tensor | None) -> tuple[Tensor | None, tuple[int, int] | None]:
        """A sample's `sentence_vector` and `shared_columns`, from its prepared words or a (1, width) pooled vector."""
        if self.shared_stream is None and pooled is None:
            return None, None
        vector = F.normalize((words if pooled is None else pooled).sum(0), dim=0)
        if self.shared_stream is None or not self.stream_dims:
            return vector, None
        first = sum(self.stream_dims[: self.shared_stream])
        return vector, (first, first + self.stream_dims[self.shared_stream])

    def trimmed(self, annotation: Annotation, features: Tensor) -> Tensor:
        """Without the few clips past `clip_limit`, if the rest still cover the video."""
        limit = self.clip_limit
        if limit is None or len(features) > limit + CLIP_TOLERANCE:
            return features
        too_few = self.clip_seconds and clip_mismatch(limit, self.clip_seconds, annotation.duration)
        return features if too_few else features[:limit]

    def scaled(self, features: Tensor) -> Tensor:
        """With each stream of each clip at unit length, if the model takes them so."""
        if not self.scale_video:
            return features
        streams = features.split(list(self.stream_dims), -1) if self.stream_dims and features.numel() else [features]
        return torch.cat([F.normalize(stream, dim=-1) for stream in streams], dim=-1)

    def as_in(self, batch: Batch) -> Self:
        """For a batch that the user has built. Features that it holds unscaled must reach the model so later too."""
        video, text = batch.video.float(), batch.text.float()
        is_scaled = partial(torch.allclose, atol=1e-2)
        return replace(
            self,
            scale_video=self.scale_video and is_scaled(self.scaled(video), video),
            scale_text=self.scale_text and is_scaled(self.text(text), text),
        )

    def text(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=-1) if self.scale_text else features

    def clip_spans(self, annotation: Annotation, features: Tensor) -> Tensor:
        """The time that each clip covers after pooling."""
        return even_spans(min(len(features), self.max_clips or len(features)), self.covered(annotation, features))

    def covered(self, annotation: Annotation, features: Tensor) -> float:
        """The seconds that all the clips cover."""
        clips, duration = len(features), annotation.duration
        if self.clip_seconds is None or not features.numel():
            return duration
        if problem := clip_mismatch(clips, self.clip_seconds, duration):
            raise InputError(f"Video {annotation.vid} {problem} Check the duration, and clip_seconds.")
        return clips * self.clip_seconds


def in_common(named: Mapping[str, Preprocessing]) -> Preprocessing:
    """That of a model which reads all these data sets. It refuses those that no one model can."""
    first, *others = named.values()
    if not others:
        return first
    for name, (what, remedy) in _MUST_AGREE.items():
        values = {source: getattr(x, name) for source, x in named.items() if name != "fingerprint" or x.fingerprint}
        shown = " and ".join(f"{named[x].encoder if name == 'fingerprint' else y} in {x}" for x, y in values.items())
        require(len({*values.values()}) < 2, f"The data sets must agree in {what}, but have {shown}. {remedy}")
    if any(x.fingerprint != first.fingerprint for x in others):
        first = replace(first, encoder=None, fingerprint=None)
    if any(x.clip_seconds != first.clip_seconds for x in others):
        first = replace(first, clip_seconds=None)
    return replace(first, related=min((x.related for x in named.values() if x.related is not None), default=None))


def clips_fit(clips: Any, clip_seconds: Any, duration: Any, slack: float = 0) -> Any:
    """Whether so many clips can be those of a video of this duration. It takes numbers, or a traced graph's tensors."""
    return abs(clips * clip_seconds - duration) < (CLIP_TOLERANCE + 1) * clip_seconds + slack


def clip_mismatch(clips: int, clip_seconds: float, duration: float, slack: float = 0) -> str | None:
    """What is wrong, unless `clips_fit`. `slack` is in seconds."""
    if clips_fit(clips, clip_seconds, duration, slack):
        return None
    covered = clips * clip_seconds
    return f"lasts {duration:g} s, but its {clips} clips of {clip_seconds:.3g} s cover {covered:.5g} s."


def collate(samples: Sequence[Sample]) -> Batch:
    """It calls torch for whole batches alone. Each call gives up the GIL, which a loader's thread must win back."""
    annotations = [sample.annotation for sample in samples]
    kinds = {id(x.preprocessing): (x.annotation.vid, x.preprocessing) for x in samples if x.preprocessing}
    prepared = in_common({f"video {vid}": x for vid, x in kinds.values()}) if kinds else None
    video, video_mask = _pad([sample.video for sample in samples])
    text, text_mask = _pad([sample.text for sample in samples])
    windows, window_mask = _pad([torch.from_numpy(np.array(x.windows, np.float32).reshape(-1, 2)) for x in annotations])
    clip_spans, clip_mask = _pad([sample.clip_spans for sample in samples])
    centres = zip(samples, clip_spans.mean(-1).unbind(), strict=True)
    ratings = [x.annotation.ratings_at(times) if x.ratings is None else x.ratings for x, times in centres]
    vectors = [sample.sentence_vector for sample in samples if sample.sentence_vector is not None]
    return Batch(
        annotations=annotations,
        video=video,
        video_mask=video_mask,
        text=text,
        text_mask=text_mask,
        duration=torch.tensor([x.duration for x in annotations], dtype=torch.float32),
        clip_spans=clip_spans,
        windows=windows,
        window_mask=window_mask,
        ratings=_pad(ratings)[0] * clip_mask,
        same_video=torch.tensor([[a.vid == b.vid for b in annotations] for a in annotations]),
        sentence_vector=torch.stack(vectors) if vectors else None,
        shared_columns=samples[0].shared_columns,
        samples=[*samples] if any(x.unpooled is not None for x in samples) else None,
        preprocessing=prepared,
    )


def _pad(rows: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows stacked in float32 and padded with 0, and their mask."""
    padded = pad_sequence([x if x.dtype == torch.float32 else x.float() for x in rows], batch_first=True)
    return padded, torch.arange(padded.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
