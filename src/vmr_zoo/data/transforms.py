"""Augmentation: transforms that change one training sample, and keep its clips, times and labels consistent."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.random import Generator
from torch import Tensor

from vmr_zoo.data.crops import MOST_CLIPS
from vmr_zoo.errors import require
from vmr_zoo.imports import in_zoo
from vmr_zoo.parts import Part, build, class_path, parameters, part_class, unpacked
from vmr_zoo.settings import checked, completed
from vmr_zoo.tokens import tokenize
from vmr_zoo.types import Sample, even_spans

if TYPE_CHECKING:
    from vmr_zoo.data.dataset import MomentDataset

_BLIND = "the model reads no video"


@dataclass
class Transform:
    """The base of all transforms. A subclass writes `__call__`.

    Args:
        p: The chance that a sample is changed.
    """

    p: float = 1.0

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        """The changed sample. `Sample.cropped`, `resampled`, `rotated` and `between` move its labels with its clips.

        Args:
            sample: For a weakly supervised model, it has no windows and no ratings.
            rng: It is seeded for this sample and epoch. So are the global generators of torch, numpy and Python.
            others: Random samples of training videos that have no query with this sentence.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__(self, sample, rng, others)`.")

    def why_idle(self, dataset: "MomentDataset") -> str | None:
        """The reason, if it can do nothing for this train split. The run then says so, and leaves it out."""
        return None


@dataclass
class Crop(Transform):
    """Keeps a random stretch of the video that holds all the ground-truth windows, or else a best-rated clip.

    Args:
        most: The largest share of the video to cut off.
    """

    p: float = 0.5
    most: float = 0.5

    def __post_init__(self) -> None:
        _require_share(self, "most")

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        return _around_windows(sample, self.most, rng)

    def why_idle(self, dataset: "MomentDataset") -> str | None:
        if not dataset.video:
            return _BLIND
        return None if dataset.has_targets else "a cut that knows no timestamps could spoil the moment"


@dataclass
class Shift(Transform):
    """Cuts the video outside its windows and swaps the two parts, so that a moment's position says nothing.

    That takes a `p` near 1, since the samples that stay as they are still teach the data's prior on positions.
    """

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        held = _clips_of_windows(sample)
        cuts = [n for n in range(1, len(sample.video)) if not any(first < n < stop for first, stop in held)]
        return sample.rotated(int(rng.choice(cuts))) if cuts else sample

    why_idle = Crop.why_idle


@dataclass
class Speed(Transform):
    """Plays the video faster or slower, by skipping or repeating clips. No window loses all of its clips.

    Args:
        most: The largest factor, either way. Its logarithm is drawn uniformly.
    """

    p: float = 0.3
    most: float = 1.25

    def __post_init__(self) -> None:
        require(self.most > 1, f"Speed's most must be above 1, but is {self.most}.")

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        clips, seconds = len(sample.video), sample.clip_seconds
        shortest = min((end - start for start, end in sample.annotation.windows), default=math.inf)
        fewest = min(math.ceil(clips * seconds / shortest), clips)
        return sample.resampled(max(round(clips * self.most ** rng.uniform(-1, 1)), fewest, 1))

    def why_idle(self, dataset: "MomentDataset") -> str | None:
        return None if dataset.video else _BLIND


@dataclass
class Splice(Transform):
    """Sets a stretch of the video that holds all the windows at a random place among clips of other videos.

    The video keeps its length. One with no windows stays whole, and grows instead.

    Args:
        most: The largest share of the video's length that other videos supply.
    """

    p: float = 0.3
    most: float = 0.7

    def __post_init__(self) -> None:
        _require_share(self, "most")

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        if sample.annotation.windows:
            own = _around_windows(sample, self.most, rng)
            count = len(sample.video) - len(own.video)
        else:
            own, count = sample, int(rng.integers(int(self.most * len(sample.video)) + 1))
        before = int(rng.integers(count + 1))
        return own.between(*(_clips_of(others, x, sample.video, rng) for x in (before, count - before)))

    def why_idle(self, dataset: "MomentDataset") -> str | None:
        if not dataset.video:
            return _BLIND
        videos = len({x.vid for x in dataset.annotations})
        has_others = any(len(x) < videos for x in dataset.videos_by_sentence.values())
        return None if has_others else "all training videos have the same sentences"


@dataclass
class DropWords(Transform):
    """Drops words from the sentence, and rows from its text features. One of each always stays.

    The two are drawn apart, since an encoder's tokens are not words. A stored `pooler_output` stays as it is.

    Args:
        rate: The chance that a word is dropped.
    """

    rate: float = 0.1

    def __post_init__(self) -> None:
        _require_share(self, "rate")

    def __call__(self, sample: Sample, rng: Generator, others: Iterator[Sample]) -> Sample:
        words = [x for x in sample.annotation.query.split() if tokenize(x)]
        kept = " ".join(words[n] for n in self._kept(len(words), rng)) or sample.annotation.query
        text = sample.text[self._kept(len(sample.text), rng)]
        return sample._replace(annotation=replace(sample.annotation, query=kept), text=text)

    def _kept(self, count: int, rng: Generator) -> list[int]:
        draws = rng.random(count)
        return np.flatnonzero(draws >= min(self.rate, draws.max(initial=0))).tolist()

    def why_idle(self, dataset: "MomentDataset") -> str | None:
        rows = (dataset.text.shape(x.qid)[0] for x in dataset.queries if dataset.text and x.qid in dataset.text)
        return "the text features are one vector a sentence" if dataset.text and all(x == 1 for x in rows) else None


def _require_share(transform: Transform, name: str) -> None:
    value = getattr(transform, name)
    require(0 < value < 1, f"{type(transform).__name__}'s {name} must lie between 0 and 1, but is {value}.")


def _clips_of_windows(sample: Sample) -> list[tuple[int, int]]:
    """For each window, its first clip and the one after its last."""
    clips, seconds = len(sample.video), sample.clip_seconds
    return [
        (min(int(a / seconds), clips - 1), min(math.ceil(b / seconds), clips)) for a, b in sample.annotation.windows
    ]


def _around_windows(sample: Sample, most: float, rng: Generator) -> Sample:
    clips, held = len(sample.video), _clips_of_windows(sample)
    if not held and sample.ratings is not None:  # It keeps one of the best clips, or it might have no highlight.
        held = [(best := int(rng.choice(np.flatnonzero(sample.ratings == sample.ratings.max()))), best + 1)]
    first, stop = min(x for x, _ in held), max(x for _, x in held)
    size = int(rng.integers(max(stop - first, math.ceil((1 - most) * clips)), clips + 1))
    return sample.cropped(int(rng.integers(max(stop - size, 0), min(first, clips - size) + 1)), size)


def _clips_of(others: Iterator[Sample], count: int, like: Tensor, rng: Generator) -> Tensor:
    """So many clips, in stretches of other videos. They are fewer if there are no other videos."""
    stretches = [like[:0]]
    while count and (other := next(others, None)):
        first = int(rng.integers(max(len(other.all_clips) - count, 0) + 1))
        stretches.append(other.all_clips[first : first + count])
        count -= len(stretches[-1])
    return torch.cat(stretches)


# From settings to transforms, and applying them

Transforms = Part | Transform | Sequence[Part | Transform] | None

_BY_NAME = {x.__name__: x for x in (Crop, Shift, Speed, Splice, DropWords)}


def transform_settings(given: Transforms) -> list[Any]:
    """Each as a part with all its arguments, as a config stores it. One that is built already stays."""

    def whole(given: Part) -> dict[str, Any]:
        path, arguments = unpacked(given)
        require(
            path in _BY_NAME or "." in path or ":" in path,
            f"{path or given!r:.60} is no transform. Give one of {', '.join(_BY_NAME)}, or the class path of your own. "
            "With arguments, write {class_path: Crop, p: 0.8}.",
        )
        cls = _BY_NAME.get(path) or part_class(path)
        require(issubclass(cls, Transform), f"{path} must be a subclass of vmr_zoo.data.Transform.")
        arguments = completed(cls, checked(cls, arguments, f"{cls.__name__}."), given=())
        return {"class_path": class_path(cls), "init_args": arguments}

    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [x if isinstance(x, Transform) else whole(x) for x in listed]  # type: ignore[arg-type]


def build_transforms(given: Transforms) -> list[Transform]:
    transforms = [x if isinstance(x, Transform) else build(x, Transform) for x in transform_settings(given)]
    for x in transforms:
        cls, taken = type(x), parameters(type(x)).get("p")
        require(
            "p" not in vars(cls) or taken is None or taken.default == cls.p,
            f"{cls.__name__}'s p = {cls.p} would be ignored. Write `p: float = {cls.p}`, under @dataclass.",
        )
        require(0 <= x.p <= 1, f"{type(x).__name__}'s p is a chance from 0 to 1, and cannot be {x.p}.")
    return transforms


def is_ours(transform: Transform) -> bool:
    """The zoo's own draw on `rng` alone, and write into no tensor."""
    return in_zoo(type(transform).__module__)


def transformed(
    sample: Sample, transforms: Sequence[Transform], seed: int | None, others: Callable[[Generator], Iterator[Sample]]
) -> Sample:
    """They see all the clips that the sample has, and the result is pooled as any training sample is."""
    rng, prepared = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else seed), sample.preprocessing
    assert prepared is not None
    spans = even_spans(len(sample.all_clips), sample.covered)
    new = sample._replace(video=sample.all_clips, clip_spans=spans, unpooled=None)
    new = new._replace(ratings=sample.ratings_at(spans.mean(-1)))
    for transform in (x for x in transforms if rng.random() < x.p):
        if is_ours(transform):
            new = transform(new, rng, others(rng))
        else:
            with _seeded(int(rng.integers(2**32))):
                new = _consistent(transform(_copy(new), rng, map(_copy, others(rng))), transform)
    if new.sentence_vector is not None and not prepared.pooled_sentence:
        new = new._replace(sentence_vector=prepared.shared(new.text, None)[0])
    pooled = new.pooled(prepared.max_clips or max(MOST_CLIPS, len(sample.video)))
    return pooled._replace(unpooled=None if sample.unpooled is None else new.video, preprocessing=prepared)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with isolate_rng(include_cuda=False):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield


def _copy(sample: Sample) -> Sample:
    """Its tensors are the cache's."""
    fields: list[Any] = [x.clone() if isinstance(x, Tensor) else x for x in sample]
    return Sample(*fields)


def _consistent(sample: Sample, transform: Transform) -> Sample:
    name = type(transform).__name__
    require(isinstance(sample, Sample), f"{name} must return a Sample, not a {type(sample).__name__}.")
    remedy = "Change the clips with a method such as Sample.cropped, which moves the times and the labels too."
    counts = {len(x) for x in (sample.video, sample.clip_spans, sample.ratings) if x is not None}
    require(len(counts) == 1 and 0 not in counts, f"{name} gave no clips, or not one span and rating each. {remedy}")
    record = sample.annotation
    for start, end in record.windows:
        require(
            0 <= start < end <= record.duration + 1e-3,
            f"{name} gave the window [{start:g}, {end:g}] in a video of {record.duration:g} s. {remedy}",
        )
    return sample
