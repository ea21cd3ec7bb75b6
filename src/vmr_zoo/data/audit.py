"""Whether a data set's features are all there, and fit each other and the labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median
from typing import NamedTuple

from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.layout import Source
from vmr_zoo.data.samples import CLIP_TOLERANCE, clip_mismatch
from vmr_zoo.errors import InputError
from vmr_zoo.types import Annotation

Id = int | str
_SAMPLED_VIDEOS = 200
_UNEVEN = "Most videos have clips of that length. If some rightly have others, add --data.uneven_clips true."
_OTHER_RATE = "If one has another rate, name it in --data.resample."


class Stream(NamedTuple):
    store: FeatureStore
    source: Source
    resampled: bool = False  # To the other streams' clips, so that its own count is free.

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

    def usual_clip_seconds(self, records: Iterable[Annotation]) -> float | None:
        """None if the videos are too few to tell, disagree, or were all sampled to one count."""
        durations, videos = [*{x.vid: x.duration for x in records if x.duration > 0}.items()], []
        for vid, duration in durations[:: len(durations) // _SAMPLED_VIDEOS + 1]:
            with suppress(InputError):
                videos.append((self.store.shape(vid)[0], duration))
        if len(videos) < 5 or len({clips for clips, _ in videos}) == 1:
            return None
        length = median(duration / clips for clips, duration in videos)
        agreeing = sum(abs(duration / length - clips) <= CLIP_TOLERANCE + clips / 50 for clips, duration in videos)
        return length if agreeing >= 0.8 * len(videos) else None

    def missing(self, ids: Sequence[Id]) -> str:
        others = f", and {len(ids) - 1} more like it" if len(ids) > 1 else ""
        missing = f"Missing: {self.store.locate(ids[0])}{others}."
        stem, _, suffix = str(ids[0]).rpartition(".")
        if stem and suffix[:1].isalpha() and stem in self.store:
            return f"{missing} There is {self.store.locate(stem).name}, so drop .{suffix} from the ids in the labels."
        return f"{missing} It is part of {self.source.what}. {self.source.origin}"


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
        """The steps of each valid array."""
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
        self, streams: Mapping[Stream, int], records: Sequence[Annotation], given: float | None, usual: float | None
    ) -> dict[str, int]:
        """The clips of each valid video.

        Args:
            streams: With their widths.
            given: The length of a clip, if the user has said it.
            usual: Otherwise a length to hold the videos to, more loosely.
        """
        vids = dict.fromkeys(record.vid for record in records)
        counts = {stream.store: self.arrays(stream, vids, width) for stream, width in streams.items()}
        valid = [vid for vid in vids if all(vid in x for x in counts.values())]
        counts, clips = {x.store: counts[x.store] for x in streams if not x.resampled}, {}
        for vid in valid:
            found = [x[vid] for x in counts.values()]
            if max(found) - min(found) > CLIP_TOLERANCE:
                listed = " and ".join(f"{store.locate(vid)} has {x[vid]}" for store, x in counts.items())
                self.problems.append(f"Streams must have the same clips, but {listed}. {_OTHER_RATE}")
            else:
                clips[vid] = min(found)
        length, remedy = given or usual, "Check the duration, and clip_seconds." if given else _UNEVEN
        for vid, duration in dict.fromkeys((x.vid, x.duration) for x in records if x.vid in clips):
            if length and (problem := clip_mismatch(clips[vid], length, duration, 0 if given else duration / 10)):
                self.problems.append(f"{next(iter(counts)).locate(vid)} does not fit its labels: it {problem} {remedy}")
        return clips

    def require_valid(self) -> None:
        if self.problems:
            others = f" `vmr-zoo check` lists all {len(self.problems)} problems." if len(self.problems) > 1 else ""
            raise InputError(self.problems[0] + others)
