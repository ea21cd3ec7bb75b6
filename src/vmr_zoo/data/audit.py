"""Whether a data set's features are all there, and fit each other and the labels.

A run makes an `Audit` of the headers of the splits that it uses. `vmr-zoo check` makes a `Survey` of everything.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from vmr_zoo.annotations.checks import usable_windows
from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.samples import CLIP_TOLERANCE, clip_mismatch
from vmr_zoo.data.splits import SPLITS, check_qids, overlaps
from vmr_zoo.data.streams import Id, Stream
from vmr_zoo.errors import InputError
from vmr_zoo.types import Annotation, HighlightAnnotation

if TYPE_CHECKING:
    from vmr_zoo.data.datamodule import MomentDataModule

_UNEVEN = "Most videos have clips of that length. If some rightly have others, add --data.uneven_clips true."
_OTHER_RATE = "If one has another rate, name it in --data.resample. If it runs past the video's end, cut it."

SAMPLED_VIDEOS = 16
"""How many a run looks at for blank clips. Padding is in most videos or in none, and `check` reads them all."""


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
        self,
        streams: Mapping[Stream, int],
        records: Sequence[Annotation],
        given: float | None,
        usual: float | None,
        cut: Collection[Stream] = (),
    ) -> dict[str, int]:
        """The clips of each valid video.

        Args:
            streams: With their widths.
            given: The length of a clip, if the user has said it.
            usual: Otherwise a length to hold the videos to, more loosely.
            cut: The streams that may run on past the others' end.
        """
        vids = dict.fromkeys(record.vid for record in records)
        counts = {stream.store: self.arrays(stream, vids, width) for stream, width in streams.items()}
        valid = [vid for vid in vids if all(vid in x for x in counts.values())]
        counts, clips = {x.store: counts[x.store] for x in streams if not x.resampled}, {}
        whole = [counts[x.store] for x in streams if not (x.resampled or x in cut)]
        for vid in valid:
            found = [x[vid] for x in counts.values()]
            if any(x[vid] - min(found) > CLIP_TOLERANCE for x in whole):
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


def check_blank_clips(store: FeatureStore, vids: Sequence[str], refuse_padding: bool) -> list[str]:
    """A warning of zeros, as a failed extraction or a silence leaves them.

    Args:
        refuse_padding: Whether the clips are spread over the video, so that zeros at the end shift all their times.
    """
    blank, padded = [], []
    for vid in vids:
        with suppress(InputError):  # Whoever needs a damaged file will say so.
            if not (features := store.read(vid))[-CLIP_TOLERANCE - 1 :].any():
                blank.append(vid)
                padded += [vid] * bool(features.any())
    if refuse_padding and len(padded) > len(vids) / 4:
        raise InputError(
            f"{len(padded)} of {len(vids)} videos that were read end in zeros, such as {store.locate(padded[0])}. "
            "Remove the padding, which shifts every clip's time. If the zeros are clips, give --data.clip_seconds."
        )
    return [
        f"{len(blank)} of {len(vids)} videos that were read are all zeros or end in zeros, such as "
        f"{store.locate(vid)}. If their extraction failed, run it again."
        for vid in blank[:1]
    ]


def check_clip_lengths(stream: Stream, splits: Mapping[str, Sequence[Annotation]]) -> None:
    """Refuse splits that each keep to a clip length, and not to the same."""
    lengths = {name: x for name, records in splits.items() if (x := stream.usual_clip_seconds(records))}
    if lengths and max(lengths.values()) > 1.2 * min(lengths.values()):
        listed = " and ".join(f"{x:.3g} s in {name}" for name, x in lengths.items())
        raise InputError(
            f"The clips of {stream.store.path} last {listed}. Extract the splits alike, or if they rightly differ, add "
            "--data.uneven_clips true."
        )


class Survey:
    """Reads every label and every feature that a model with `data.needs` would, and stops at no problem.

    Args:
        unseen: The splits that must have no training video.
        splits: Those to read.

    Attributes:
        splits: The records of each split that could be read.
        clips: For each valid video.
        features: A line on each kind.
        problems: What would stop a run.
        notes: What would not, but may spoil its result.
    """

    def __init__(
        self, data: "MomentDataModule", unseen: Collection[str] = ("val", "test"), splits: Sequence[str] = SPLITS
    ) -> None:
        self.unseen = unseen
        self.splits: dict[str, list[Annotation]] = {}
        self.clips: dict[str, int] = {}
        self.features: list[str] = []
        self.notes: list[str] = []
        self.audit = Audit(deep=True)
        for split in splits:
            absent = split == "test" and not data.layout.labels[split].present(data.root)
            with self._noting(self.notes if absent else self.audit.problems):
                self.splits[split] = data.annotations(split)
        self._compare_splits(data)
        if records := [x for members in self.splits.values() for x in members]:
            self._read_features(data, records)

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(self.audit.problems))

    @contextmanager
    def _noting(self, messages: list[str]) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            messages.append(str(error))

    def _compare_splits(self, data: "MomentDataModule") -> None:
        self.notes += overlaps(self.splits, "qid", "qids")
        self.notes += overlaps({name: x for name, x in self.splits.items() if name != "train"})
        for split, leak in self._leaks(data):
            if split in self.unseen and not data.allow_seen_videos:
                self.audit.problems.append(
                    f"{leak} Put each video in one split, or give --data.allow_seen_videos true."
                )
            else:
                self.notes.append(leak)
        for split, records in self.splits.items():
            if repeats := [key for key, n in Counter((x.vid, x.query, x.windows) for x in records).items() if n > 1]:
                self.notes.append(
                    f"{split} has {len(repeats)} queries more than once, such as one about {repeats[0][0]}."
                )
        if data.needs.windows:
            usable = (isinstance(x, HighlightAnnotation) or usable_windows(x) for x in self.splits.get("train", []))
            if "train" in self.splits and not any(usable):
                self.audit.problems.append("No training query has a usable window. DDCNet and CPL need none.")
            if "val" in self.splits and not any(x.is_labelled for x in self.splits["val"]):
                self.audit.problems.append("No validation query has a window, so no checkpoint can be chosen.")

    def _leaks(self, data: "MomentDataModule") -> Iterator[tuple[str, str]]:
        """Each split with training videos, and its message. Folds divide the videos of train and val anew."""
        keys: dict[str, str] = {}
        if not data.layout.is_published:
            with suppress(InputError):  # Missing features are a problem of their own.
                keys = data.content_keys(x.vid for records in self.splits.values() for x in records)
        training, scored = (["train"], ["val", "test"]) if data.fold is None else (["train", "val"], ["test"])
        trained = {keys.get(x.vid, x.vid) for split in training for x in self.splits.get(split, [])}
        for split in scored:
            vids = {x.vid for x in self.splits.get(split, []) if x.is_labelled or split == "val"}
            if seen := {vid for vid in vids if keys.get(vid, vid) in trained}:
                which = f"{len(seen)} of the {split} split's {len(vids)} videos, such as {min(seen)},"
                yield split, f"{which} are training videos or copies of them."

    def _read_features(self, data: "MomentDataModule", records: Sequence[Annotation]) -> None:
        if data.needs.video:
            with self._noting(self.audit.problems):
                widths = {x: x.width(record.vid for record in records) for x in data.video_streams}
                self.clips = self.audit.videos(widths, records, data.clip_seconds, data.usual_clip_seconds)
                self._describe("video", " + ".join(map(str, widths.values())), [*self.clips.values()], "clips")
                data.check_features([*self.clips])
                train = [x for x in self.splits.get("train", []) if x.vid in self.clips]
                train = train if data.needs.windows else [x.without_labels() for x in train]
                if crops := data.crops(train, self.clips):
                    self.features.append(f"{len(crops):,} training videos are cropped to {max(crops.values())} clips.")
        with self._noting(self.audit.problems):
            if data.needs.text and (text := data.text_stream):
                with self._noting(self.audit.problems):
                    check_qids(self.splits)
                textless = data.without_text_features(self.splits.get("train", []))
                qids = [x.qid for x in records if x.qid not in textless]
                width = text.width(qids)
                self._describe("text", str(width), [*self.audit.arrays(text, qids, width).values()], "words")
                if data.preprocessing.pooled_sentence and (pooled := data.pooled_stream):
                    count = len(self.audit.arrays(pooled, qids, data.sentence_dim))
                    self.features.append(f"{count:,} valid sentence vectors (pooler_output), {data.sentence_dim} wide.")
            elif data.needs.text:
                self.features.append("No text features are read, so the model embeds the words.")

    def _describe(self, kind: str, width: str, steps: list[int], unit: str) -> None:
        if steps:
            self.features.append(
                f"{len(steps):,} valid {kind} arrays, {width} wide, of {min(steps)} to {max(steps)} {unit}."
            )
