"""Whether a data set's features are all there, and fit each other and the labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import NamedTuple

from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.layout import Source
from vmr_zoo.data.samples import CLIP_TOLERANCE
from vmr_zoo.errors import InputError
from vmr_zoo.types import Annotation

Id = int | str


class Stream(NamedTuple):
    store: FeatureStore
    source: Source

    def width(self, ids: Iterable[Id]) -> int:
        """The commonest among the first few arrays, so that one odd file gets the blame."""
        ids, widths = list(dict.fromkeys(ids)), Counter[int]()
        present = list(islice(filter(self.store.__contains__, ids), 9))
        if not present:
            raise InputError(self.missing(ids))
        for id_ in present:
            with suppress(InputError):
                widths[self.store.shape(id_)[1]] += 1
        return widths.most_common(1)[0][0] if widths else self.store.shape(present[0])[1]

    def missing(self, ids: Sequence[Id]) -> str:
        others = f", and {len(ids) - 1} more like it" if len(ids) > 1 else ""
        return f"Missing: {self.store.locate(ids[0])}{others}. It is part of {self.source.what}. {self.source.origin}"


class Audit:
    """Gathers problems, each of which names its file.

    Args:
        deep: Read every value, which finds NaN and damage. Otherwise headers alone are read.
    """

    def __init__(self, deep: bool) -> None:
        self.deep = deep
        self.problems: list[str] = []
        self.missing: list[str] = []

    def arrays(self, stream: Stream, ids: Iterable[Id], width: int) -> dict[Id, int]:
        """The steps of each sound array."""
        store, steps, missing = stream.store, {}, []
        for id_ in dict.fromkeys(ids):
            if id_ not in store:
                missing.append(id_)
                continue
            try:
                shape = store.shape(id_)
                if shape[1] != width:
                    hint = (
                        "It looks transposed."
                        if shape[0] == width
                        else "Is it of another encoder, or are all transposed?"
                    )
                    raise InputError(f"{store.locate(id_)} has shape {shape}, but others are (steps, {width}). {hint}")
                if self.deep:
                    store.read(id_)
                steps[id_] = shape[0]
            except InputError as error:
                self.problems.append(str(error))
        if missing:
            self.problems.append(stream.missing(missing))
            self.missing += [str(store.locate(id_)) for id_ in missing]
        return steps

    def videos(
        self, streams: Mapping[Stream, int], records: Sequence[Annotation], clip_seconds: float | None, even: bool
    ) -> dict[str, int]:
        """The clips of each sound video.

        Args:
            streams: With their widths.
            even: Without `clip_seconds`, whether to hold all videos to a clip length that most of them share.
        """
        durations = {record.vid: record.duration for record in records}
        counts = {stream.store: self.arrays(stream, durations, width) for stream, width in streams.items()}
        clips = {}
        for vid in (vid for vid in durations if all(vid in x for x in counts.values())):
            found = [x[vid] for x in counts.values()]
            if max(found) - min(found) > CLIP_TOLERANCE:
                listed = " and ".join(f"{store.locate(vid)} has {x[vid]}" for store, x in counts.items())
                self.problems.append(f"Streams must have the same clips, but {listed}.")
            else:
                clips[vid] = min(found)
        for vid, problem in _contradictions(clips, durations, clip_seconds, even):
            self.problems.append(f"{next(iter(counts)).locate(vid)} does not fit its labels: {problem}")
        return clips

    def require_sound(self) -> None:
        if self.problems:
            others = f" `vmr-zoo check` lists all {len(self.problems)} problems." if len(self.problems) > 1 else ""
            raise InputError(self.problems[0] + others)


def _contradictions(
    clips: Mapping[str, int], durations: Mapping[str, float], given: float | None, even: bool
) -> Iterator[tuple[str, str]]:
    length = given or (_shared_clip_length(clips, durations) if even else None)
    if length is None:
        return
    for vid, count in clips.items():
        duration, covered = durations[vid], count * length
        if abs(covered - duration) >= (CLIP_TOLERANCE + 1) * length + (0 if given else duration / 10):
            remedy = "Check the duration, and clip_seconds." if given else _UNEVEN
            yield (
                vid,
                f"it lasts {duration:g} s, but its {count} clips of {length:.3g} s cover {covered:.5g} s. {remedy}",
            )


_UNEVEN = "Most videos have clips of that length. If some rightly have others, add --data.uneven_clips true."


def _shared_clip_length(clips: Mapping[str, int], durations: Mapping[str, float]) -> float | None:
    """None if the videos are too few to tell, disagree, or were all sampled to one count."""
    if len(clips) < 5 or len(set(clips.values())) == 1:
        return None
    length = median(durations[vid] / count for vid, count in clips.items())
    agreeing = sum(abs(durations[vid] / length - count) <= CLIP_TOLERANCE + count / 50 for vid, count in clips.items())
    return length if agreeing >= 0.8 * len(clips) else None
