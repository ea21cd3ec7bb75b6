"""What flows between the readers, the models and the metrics. All times are in seconds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast
from zlib import crc32

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vmr_zoo.errors import require
from vmr_zoo.tokens import word_keys

if TYPE_CHECKING:
    from vmr_zoo.data.samples import Preprocessing

__all__ = ["Annotation", "Answer", "Batch", "CorpusMoment", "Moment", "Prediction", "Reading", "Sample"]

RATED_CLIP_SECONDS = 2.0
"""QVHighlights rates highlights on clips of this length, and its submission format scores the same clips."""

TVSUM_MAP, YOUTUBE_MAP = "TVSum-mAP", "YouTube-mAP"


class Moment(NamedTuple):
    """A retrieved span. A higher score is a better match."""

    start: float
    end: float
    score: float


class CorpusMoment(NamedTuple):
    """A span retrieved from among many videos."""

    vid: str
    start: float
    end: float
    score: float


@dataclass(frozen=True, slots=True)
class Annotation:
    """One query and its labels, as published.

    Attributes:
        duration: The video's length. NaN if the file does not give it.
        windows: The true `(start, end)` spans; empty in an unlabelled split.
        ratings: For each rated 2 s clip, by index, each annotator's rating from 0 to 4.
        split: What the file's `split` field says, if it has one.
        fields: The file's other short values for this query as text, by name, by which scores can be broken down.
    """

    qid: int | str
    vid: str
    query: str
    duration: float
    windows: tuple[tuple[float, float], ...] = ()
    ratings: dict[int, tuple[float, ...]] = field(default_factory=dict)
    split: str | None = None
    fields: dict[str, str] = field(default_factory=dict, compare=False, repr=False, kw_only=True)

    def without_labels(self) -> "Annotation":
        """The query alone."""
        return Annotation(self.qid, self.vid, self.query, self.duration, split=self.split)

    def ratings_at(self, times: Tensor) -> Tensor:
        """The training rating of the rated clip under each of (n,) times."""
        means, clips = self.training_ratings(), (times.numpy() / np.float32(self.rated_clips[1])).astype(int)
        return torch.from_numpy(np.array([means.get(clip, 0.0) for clip in clips.tolist()], np.float32))

    def rating_table(self) -> list[tuple[float, ...]]:
        """(2 s clips, annotators) over the whole video, with 0 for clips that nobody rated."""
        unrated = (0.0,) * len(next(iter(self.ratings.values())))
        return [self.ratings.get(clip, unrated) for clip in range(int(self.duration / RATED_CLIP_SECONDS))]

    @property
    def is_labelled(self) -> bool:
        """Whether there is anything to score an answer against."""
        return bool(self.windows)

    @property
    def has_no_moment(self) -> bool:
        """Whether the video is known not to show the sentence, which a sole window [0, 0] marks."""
        return len(self.windows) == 1 and not any(self.windows[0])

    @property
    def rated_clips(self) -> tuple[int, float]:
        """The count and the seconds of the clips that ratings and an answer's saliency scores refer to."""
        return math.ceil(self.duration / RATED_CLIP_SECONDS), RATED_CLIP_SECONDS

    def training_ratings(self) -> dict[int, float]:
        """For each rated clip, by index, what `Batch.ratings` holds."""
        return {clip: sum(ratings) / len(ratings) for clip, ratings in self.ratings.items()}


@dataclass(frozen=True, slots=True, kw_only=True)
class HighlightAnnotation(Annotation):
    """A video in which every clip is rated. It has no windows, which is not to say that it has no moment.

    Attributes:
        clip_ratings: (clips, annotators), on clips that divide the video evenly. YouTube Highlights has a single
            0 or 1 for each, and TVSum has several ratings from 1 to 5.
        domain: The topic, for each of which the benchmarks train a model.
    """

    clip_ratings: tuple[tuple[float, ...], ...]
    domain: str

    @property
    def metric(self) -> str:
        return YOUTUBE_MAP if len(self.clip_ratings[0]) == 1 else TVSUM_MAP

    def rating_table(self) -> list[tuple[float, ...]]:
        return [*self.clip_ratings]

    @property
    def is_labelled(self) -> bool:
        return True

    @property
    def rated_clips(self) -> tuple[int, float]:
        return len(self.clip_ratings), self.duration / len(self.clip_ratings)

    def training_ratings(self) -> dict[int, float]:
        """TVSum's 1 to 5 becomes 0 to 12, the scale on which QD-DETR's ranking loss counts its levels."""
        means = (sum(ratings) / len(ratings) for ratings in self.clip_ratings)
        return dict(enumerate(3 * (x - 1) if self.metric == TVSUM_MAP else x for x in means))


class Reading(NamedTuple):
    """How an answer stood in another code base's file.

    Attributes:
        text: The model's own words, if the file has them.
        unit: "seconds", "percent" or "frames", if the moments were read from words that state it.
        is_unreadable: Whether its times, or those of one of its moments, are missing or could not be read.
        truth: The file's copy of the ground-truth windows, if it has one.
        duration: The video's length, if the file has it beside that copy.
    """

    text: str | None = None
    unit: str | None = None
    is_unreadable: bool = False
    truth: tuple[tuple[float, float], ...] = ()
    duration: float | None = None


class Answer(NamedTuple):
    """What a model says about one query: a line of `predictions.jsonl`.

    Attributes:
        moments: Best first.
        saliency: A highlight score for each of the label's `rated_clips`, usually of 2 s, if the model gives them.
        vid: The video that the answer is about, if that is known.
        query: The sentence that a file's line names, if it does.
        corpus: The best moments among all of the split's videos, if they were searched.
        exist_score: How sure the model is that the video shows the sentence, if it says so apart from its moments.
    """

    qid: int | str
    moments: list[Moment]
    saliency: list[float] | None = None
    vid: str | None = None
    query: str | None = None
    corpus: list[CorpusMoment] | None = None
    exist_score: float | None = None
    reading: Reading = Reading()

    @property
    def is_unreadable(self) -> bool:
        """Unlike an empty list of moments, such an answer does not say that the video has none."""
        return self.reading.is_unreadable

    @property
    def is_reversed(self) -> bool:
        """Whether any of its moments ends before it starts."""
        return any(start > end for start, end, _ in self.moments)


class Sample(NamedTuple):
    """One query with its prepared features, as a data set gives it and a transform changes it.

    Attributes:
        annotation: The sentence, the duration and the windows.
        video: (clips, video_dim).
        text: (words, text_dim), or (1, 0) if no text features are read.
        clip_spans: (clips, 2). The clips are equally long, and start at 0.
        sentence_vector: (width,), as in `Batch`.
        shared_columns: As in `Batch`.
        unpooled: The clips at their own resolution, of a video that may be read in chunks.
        ratings: (clips,). Where it is given, as it always is to a transform, it replaces the annotation's ratings.
        preprocessing: What was done to the raw features.
    """

    annotation: Annotation
    video: Tensor
    text: Tensor
    clip_spans: Tensor
    sentence_vector: Tensor | None = None
    shared_columns: tuple[int, int] | None = None
    unpooled: Tensor | None = None
    ratings: Tensor | None = None
    preprocessing: "Preprocessing | None" = None

    @property
    def all_clips(self) -> Tensor:
        return self.video if self.unpooled is None else self.unpooled

    @property
    def covered(self) -> float:
        """The seconds that the clips cover, which may differ from the duration by a clip or two."""
        return self.clip_spans[-1, 1].item()

    @property
    def clip_seconds(self) -> float:
        """The length of each of `all_clips`."""
        return self.covered / len(self.all_clips)

    def ratings_at(self, times: Tensor) -> Tensor:
        """The rating at each of (n,) times."""
        if self.ratings is None:
            return self.annotation.ratings_at(times)
        return self.ratings[(times * (len(self.ratings) / self.covered)).long().clamp(max=len(self.ratings) - 1)]

    def cropped(self, first: int, size: int, max_clips: int | None = None) -> Self:
        """So many clips as a video of their own, pooled to `max_clips`, with their part of the labels."""
        require(
            0 <= first < first + size <= len(self.all_clips),
            f"A video of {len(self.all_clips)} clips has no {size} clips from clip {first} on.",
        )
        whole, seconds = self.annotation, self.clip_seconds
        video, offset = pool_clips(self.all_clips[first : first + size], max_clips), first * seconds
        duration = size * seconds if first + size < len(self.all_clips) else max(whole.duration - offset, seconds)
        shifted = ((max(start - offset, 0), min(end - offset, duration)) for start, end in whole.windows)
        spans = even_spans(len(video), size * seconds)
        return self._showing(video, spans, duration, shifted, self.ratings_at(offset + spans.mean(-1)))

    def resampled(self, count: int) -> Self:
        """The video at another speed, as so many clips. Each is the old one that lay under its centre."""
        whole, clips, seconds = self.annotation, len(self.all_clips), self.clip_seconds
        taken, scale = (2 * torch.arange(count) + 1) * clips // (2 * count), count / clips
        spans, ratings = even_spans(count, scale * self.covered), self.ratings_at((taken + 0.5) * seconds)

        def moved(time: float) -> float:
            """A centre on the edge between two clips has taken the later, so a window's end must not hold it."""
            is_tie = abs(scale * time / seconds % 1 - 0.5) < 1e-4
            return scale * time - is_tie * 1e-3 * seconds

        windows = ((moved(start), moved(end)) for start, end in whole.windows)
        return self._showing(self.all_clips[taken], spans, scale * whole.duration, windows, ratings)

    def between(self, before: Tensor, after: Tensor) -> Self:
        """With (clips, video_dim) others on each side, which lie in no window and have a rating of 0."""
        whole, seconds = self.annotation, self.clip_seconds
        video, offset = torch.cat([before, self.all_clips, after]), len(before) * seconds
        duration, windows = offset + whole.duration, whole.windows
        if len(after):
            duration, windows = len(video) * seconds, self._windows_on_clips()
        spans = even_spans(len(video), len(video) * seconds)
        ratings = F.pad(self._clip_ratings(), (len(before), len(after)))
        return self._showing(video, spans, duration, ((offset + a, offset + b) for a, b in windows), ratings)

    def rotated(self, first: int) -> Self:
        """The video from this clip on, and then its beginning. A window that this would divide is refused."""
        whole, clips, seconds, covered = self.annotation, len(self.all_clips), self.clip_seconds, self.covered
        cut, windows = first * seconds, []
        for start, end in self._windows_on_clips():
            is_later = start + end > 2 * cut
            start, end = (x - cut + (0 if is_later else covered) for x in (start, end))
            require(
                0 < first < clips and start > -1e-3 * seconds and end < covered + 1e-3 * seconds,
                f"Video {whole.vid} cannot begin at clip {first} of {clips}, which lies within a window or outside.",
            )
            windows.append((max(start, 0), min(end, covered)))
        video, ratings = self.all_clips.roll(-first, 0), self._clip_ratings().roll(-first)
        return self._showing(video, even_spans(clips, covered), covered, windows, ratings)

    def pooled(self, most: int) -> Self:
        """With its clips averaged, if they are more than `most`."""
        if len(self.video) <= most:
            return self
        spans = even_spans(most, self.covered)
        return self._replace(
            video=pool_clips(self.video, most), clip_spans=spans, ratings=self.ratings_at(spans.mean(-1))
        )

    def _windows_on_clips(self) -> tuple[tuple[float, float], ...]:
        """One that runs past the last clip must not reach into clips that are put after it."""
        end, last = self.covered, self.covered - self.clip_seconds
        return tuple((a if a < end else last, min(b, end)) for a, b in self.annotation.windows)

    def _clip_ratings(self) -> Tensor:
        return self.ratings_at((torch.arange(len(self.all_clips)) + 0.5) * self.clip_seconds)

    def _showing(
        self, video: Tensor, spans: Tensor, duration: float, windows: Iterable[tuple[float, float]], ratings: Tensor
    ) -> Self:
        whole, kept = self.annotation, tuple((start, end) for start, end in windows if start < end)
        annotation = Annotation(whole.qid, whole.vid, whole.query, duration, kept, split=whole.split)
        return self._replace(annotation=annotation, video=video, clip_spans=spans, unpooled=None, ratings=ratings)


def pool_clips(clips: Tensor, most: int | None) -> Tensor:
    """(clips, width) features, average-pooled if there are more than `most`."""
    return clips if most is None or len(clips) <= most else F.adaptive_avg_pool1d(clips.T, most).T.contiguous()


def even_spans(count: int, seconds: float) -> Tensor:
    """(count, 2) spans that divide so many seconds."""
    return (torch.arange(count + 1) * (seconds / count)).unfold(0, 2, 1)


@dataclass
class Batch:
    """The input of every model. Each mask is True where its sequence is real, and padding is 0.

    Attributes:
        annotations: The sentences, ids and published labels, which are what metrics score against.
        video: (batch, clips, video_dim).
        text: (batch, words, text_dim). It is (batch, 1, 0) if no text features are read, and so is `video` if no video
            features are.
        duration: (batch,).
        clip_spans: (batch, clips, 2), the time that each clip covers.
        windows: (batch, windows, 2), the true spans to train on. A highlight benchmark has 0 windows.
        ratings: (batch, clips), each clip's mean highlight rating; 0 where there is none. It runs to 4 on
            QVHighlights, to 12 on TVSum, and is 0 or 1 on YouTube Highlights.
        same_video: (batch, batch), True where two samples ask about one video.
        sentence_vector: (batch, width), of unit length. None unless the data names a `shared_stream`, or the
            model needs one.
        shared_columns: The range of the columns of `video` that share a space with `sentence_vector`.
        word_keys: (batch, words), a hash of each word of the sentences. A device and a graph cannot read strings, so
            these are made with the batch. `sentence_keys()` reads them.
        video_keys: (batch,), a hash of each video's id.
        gate: (batch, clips, 1), 0 for the clips that a noise mask in front of the network has dropped, if there is one.
        samples: What the batch was made of, on the host, if a video of it may have to be read in chunks.
        preprocessing: What was done to the raw features, if that is known. A model that is trained on it does the same.
    """

    annotations: list[Annotation]
    video: Tensor
    video_mask: Tensor
    text: Tensor
    text_mask: Tensor
    duration: Tensor
    clip_spans: Tensor
    windows: Tensor
    window_mask: Tensor
    ratings: Tensor
    same_video: Tensor
    sentence_vector: Tensor | None = None
    shared_columns: tuple[int, int] | None = None
    word_keys: Tensor | None = None
    gate: Tensor | None = None
    samples: list[Sample] | None = None
    video_keys: Tensor | None = None
    preprocessing: "Preprocessing | None" = None
    _keyed: list[str] | None = field(default=None, repr=False)  # The sentences that `word_keys` are those of.

    def __post_init__(self) -> None:
        if self._keyed is None:
            self._keyed = self.sentences
        if self.word_keys is None:
            self.word_keys = word_keys(self._keyed)
        if self.video_keys is None:
            self.video_keys = torch.tensor([crc32(x.vid.encode(errors="replace")) for x in self.annotations])

    def sentence_keys(self) -> Tensor:
        """`word_keys`, made anew if the sentences have been changed since."""
        if not torch.compiler.is_compiling() and self._keyed != (sentences := self.sentences):
            self._keyed, self.word_keys = sentences, word_keys(sentences).to(self.duration.device)
        return cast(Tensor, self.word_keys)

    @classmethod
    def of_one(cls, video: Tensor, text: Tensor, duration: Tensor, clip_spans: Tensor, **fields: Any) -> Self:
        """One query with no labels, from tensors with no batch axis. Unlike `collate`, it can be traced.

        Args:
            fields: Any others, as a batch holds them.
        """
        defaults: dict[str, Any] = {
            "annotations": [Annotation(0, "given", "", math.nan)],
            "video_mask": torch.ones(1, video.shape[0], dtype=torch.bool),
            "text_mask": torch.ones(1, text.shape[0], dtype=torch.bool),
            "windows": torch.zeros(1, 0, 2),
            "window_mask": torch.zeros(1, 0, dtype=torch.bool),
            "ratings": torch.zeros(1, video.shape[0]),
            "same_video": torch.ones(1, 1, dtype=torch.bool),
            "video_keys": torch.zeros(1, dtype=torch.long),
        }
        return cls(
            video=video[None],
            text=text[None],
            duration=duration[None],
            clip_spans=clip_spans[None],
            **defaults | fields,
        )

    def __len__(self) -> int:
        return len(self.annotations)

    @property
    def sentences(self) -> list[str]:
        return [annotation.query for annotation in self.annotations]

    @property
    def shared_space(self) -> tuple[Tensor, Tensor]:
        """The (batch, clips, width) clips and the (batch, width) sentence whose cosine tells how well they match.

        Where the data says nothing of a shared space, they are all of `video` and the mean word.
        """
        if self.sentence_vector is None:
            words = self.text_mask.sum(1, keepdim=True).clamp(min=1)
            return self.video, torch.where(self.text_mask[..., None], self.text, 0).sum(1) / words
        return self.video[..., slice(*self.shared_columns or (None,))], self.sentence_vector

    def gated(self, clips: Tensor) -> Tensor:
        """A network's (batch, clips, dim) embedding of the clips, with those blanked that a noise mask has dropped."""
        return clips if self.gate is None else self.gate * clips

    def relative(self, spans: Tensor) -> Tensor:
        """Turn (batch, n, 2) spans in seconds into normalised coordinates, in which each video is [0, 1]."""
        return spans / self.duration[:, None, None]

    def in_seconds(self, relative_spans: Tensor) -> Tensor:
        """The inverse of `relative`."""
        return relative_spans * self.duration[:, None, None]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return self._map(lambda x: x.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        changes: dict[str, Any] = {name: function(x) for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **changes)


@dataclass
class Prediction:
    """The output of every model.

    Attributes:
        spans: (batch, k, 2), best first.
        scores: (batch, k).
        mask: (batch, k), False where a sample has fewer than k spans.
        saliency: (batch, clips), how well each clip fits the sentence.
        kept: (batch, clips), True for the clips that a noise mask lets through.
        proposals: (batch, proposals, 2), a generator's spans in its own order, before any ranking.
    """

    spans: Tensor
    scores: Tensor
    mask: Tensor
    saliency: Tensor | None = None
    kept: Tensor | None = None
    proposals: Tensor | None = None
