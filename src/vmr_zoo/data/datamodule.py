"""The DataModule for a data folder, which the benchmarks build on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from vmr_zoo.annotations.checks import check_labels
from vmr_zoo.annotations.pseudo_labels import check_seconds
from vmr_zoo.annotations.unit_checks import Times
from vmr_zoo.data.audit import SAMPLED_VIDEOS, Audit, check_blank_clips, check_clip_lengths
from vmr_zoo.data.base import BaseDataModule
from vmr_zoo.data.crops import check_pooling, crop_sizes, usual_and_longest, whole_up_to
from vmr_zoo.data.dataset import FeatureCache, MomentDataset
from vmr_zoo.data.features import video_store
from vmr_zoo.data.layout import DATA_FOLDER, Layout, label_path
from vmr_zoo.data.provenance import Origin, content_keys, digest, sample_hashes
from vmr_zoo.data.samples import Needs, Preprocessing
from vmr_zoo.data.shared_space import are_related, with_shared_space
from vmr_zoo.data.splits import SplitFiles, check_qids, check_split, fold_of, of_other_videos, repaired
from vmr_zoo.data.streams import AUDIO, Stream, canonical_name, pooled_sentences, text_stream
from vmr_zoo.data.transforms import Transform, build_transforms
from vmr_zoo.errors import InputError, require, require_positive
from vmr_zoo.types import Annotation, HighlightAnnotation

FeatureSamples = tuple[list[dict[str, str]], dict[str, str] | None]


class MomentDataModule(BaseDataModule):
    """A data folder: `train`, `val` and `test` label files of any kind, with `video` and `text` features.

    Args:
        root: The data folder, or a list of several to train and score on together. In that list, a dictionary with a
            `root` changes other arguments for that data set alone. It may also give a `class_path`, a `name` for its
            scores, or `scored: false` for a data set that is only trained on.
        video_features: The video streams to join, each a folder or an HDF5 file under `root`, or a name
            that the benchmark knows. By default `video`, or the benchmark's default streams.
        text_features: The folder or HDF5 file of text features under `root`. The default is `text`, or the benchmark's
            own. If this is false, or if a data folder has none, the model learns its own word vectors. A GloVe text
            file gives each query its `glove_features`, and "glove" finds `glove.6B.300d.txt` in `root`.
        clip_seconds: The length of a clip, in seconds. The default is the length that `vmr-zoo extract` recorded.
            Without either, the clips are spread evenly over each video.
        max_clips: The most clips that a model reads at once. A longer video is cropped in training, and read in chunks
            in scoring. It is average-pooled instead if it is just a little longer, or as far as its long moments need.
            A trained model is scored with the value of its training.
        batch_size: Queries per batch.
        num_workers: Data-loader processes.
        cache_gb: The most memory, in GB, in which to keep prepared features between epochs. The rest is read anew.
        uneven_clips: Accept a few videos whose clips are longer or shorter than those of the other videos. The
            benchmarks' DataModules always accept them.
        shuffle_queries: A control experiment. Outside training, each video gets a sentence about another video, which
            shows how well a model scores without understanding the sentence.
        shuffle_videos: A control experiment. Outside training, each sentence keeps its labels and gets another video,
            which shows how well a model scores without seeing the right video.
        fold: The fold to validate on in cross-validation, counted from 0. The videos of train and val are pooled, and
            then divided into folds.
        folds: The number of folds in cross-validation.
        resample: The streams in `video_features` that have a different rate from the rest, as audio may. Their steps
            are averaged or repeated to fit the other streams' clips.
        train_labels: A label file to read in place of the default one for the train split. The path is relative to
            `root`, or else to the current folder. A file of predictions gives pseudo-labels: each query's best moment.
        val_labels: A label file to read in place of the default one for the val split.
        test_labels: A label file to read in place of the default one for the test split.
        shared_stream: The stream in `video_features` that shares an embedding space with the sentence, as CLIP's does.
            Each batch then carries the sentence's vector, which is the text files' `pooler_output`, or else the mean
            word. By default, a model that takes a cosine measures the only stream, or the one named `clip`.
        allow_seen_videos: Score a split that has some of the model's training videos. Reports mark such scores.
        allow_other_features: Run a model on features that are known to differ from those of its training.
        label_unit: That of the label files' times, such as "milliseconds", "percent" or "25fps", if it is not seconds.
        crop: Whether long training videos are cropped. If not, each is pooled whole to `max_clips`. By default a data
            folder's are, and a benchmark's are not, as in its published protocol.
        min_batches: A train split that would give fewer batches than this gets smaller ones, so that a recipe with
            large batches also takes enough steps on little data.
        prefetch: Whether a thread makes the next batches during a trainer's step, and moves them to a CUDA device. By
            default it does, unless the trainer computes on the CPU. The results are the same.
        transforms: What changes each training sample, in this order: "Crop", "Shift", "Speed", "Splice", "DropWords",
            or any `Transform` as a part or an object.
        min_score: With pseudo-labels, the least score of a moment that is trained on. The others' queries are left out.
        weights: With several roots, each one's share of the training samples. By default every query counts once.
        label_names: The label files' own names for columns or keys, such as `{"query": "question"}`.

    Attributes:
        metrics: The scores that runs on this data set report. If it names none, they report all the usual ones.
        needs: Which features and labels the model reads. It is set from the trainer's model.
        seed: Together with the epoch's number, it decides all random choices in that epoch, so a resumed run continues
            exactly. It is drawn when training starts, and kept in checkpoints.
        seen_videos: By split, the training videos that `allow_seen_videos` has let through.
    """

    layout: Layout = DATA_FOLDER
    metrics: ClassVar[tuple[str, ...]] = ()
    default_clip_seconds: ClassVar[float | None] = None
    default_max_clips: ClassVar[int | None] = None
    scores_whole_videos: ClassVar[bool] = False  # By its protocol, however long they are.
    scored_names: Sequence[str] = ()  # As in `Mixture`.

    def __init__(
        self,
        root: str | Path | list[Any],
        video_features: list[str] | None = None,
        text_features: bool | str | None = None,
        clip_seconds: float | None = None,
        max_clips: int | None = None,
        batch_size: int = 32,
        num_workers: int = 0,
        shuffle_queries: bool = False,
        shuffle_videos: bool = False,
        cache_gb: float = 8.0,
        uneven_clips: bool = False,
        fold: int | None = None,
        folds: int = 3,
        resample: list[str] | None = None,
        train_labels: str | None = None,
        val_labels: str | None = None,
        test_labels: str | None = None,
        shared_stream: str | None = None,
        allow_seen_videos: bool = False,
        allow_other_features: bool = False,
        label_unit: str | None = None,
        crop: bool | None = None,
        min_batches: int | None = None,
        prefetch: bool | None = None,
        transforms: list[Any] | dict[str, Any] | str | None = None,
        min_score: float | None = None,
        weights: list[float] | None = None,
        label_names: dict[str, str] | None = None,
    ) -> None:
        super().__init__(batch_size, num_workers, min_batches, prefetch)
        if isinstance(root, list | tuple):  # `__new__` has taken any other list.
            raise InputError(f"A list of roots must be given to {type(self).__name__} itself, as its first argument.")
        require(weights is None, "weights are for several data sets, as in --data.root '[A, B]'.")
        require_positive(clip_seconds=clip_seconds, max_clips=max_clips)
        require(cache_gb >= 0, f"cache_gb must not be negative, but is {cache_gb}.")
        require(folds > 1, f"folds must be at least 2, but is {folds}.")
        require(fold is None or 0 <= fold < folds, f"Of {folds} folds, fold is from 0 to {folds - 1}, not {fold}.")
        self.root = Path(root).expanduser()
        self.video_names = list(video_features or self.layout.streams_at(self.root))
        self.resample = set(resample or ())
        require(
            self.resample < set(self.video_names),
            f"resample must name some of the streams {self.video_names}, and leave one to give the clips, but it is "
            f"{resample}.",
        )
        require(
            shared_stream in (None, *self.video_names),
            f"shared_stream must be one of the streams {self.video_names}, but is {shared_stream!r}.",
        )
        self.label_unit, self.label_names = label_unit, label_names
        self.shared_stream, self.transforms = shared_stream, build_transforms(transforms)
        self.video_sources = [self.layout.stream(x) for x in self.video_names]
        self.text_source = self.layout.text_at(self.root, text_features)
        is_default = not isinstance(text_features, str) or text_features in (
            "",
            *self.layout.text.present(self.root)[:1],
        )
        self.text_name = None if is_default else str(text_features)
        self._origin = Origin.read(self.root) if self.video_names == ["video"] else None
        self.clip_seconds = clip_seconds or (self._origin.clip_seconds if self._origin else self.default_clip_seconds)
        self.max_clips = max_clips or self.default_max_clips
        self.crop = self.layout is DATA_FOLDER if crop is None else crop
        self._related: dict[int, bool | None] = {}
        self.shuffle_queries, self.shuffle_videos = shuffle_queries, shuffle_videos
        self.fold, self.folds = fold, folds
        self.allow_seen_videos, self.allow_other_features = allow_seen_videos, allow_other_features
        self.seen_videos: dict[str, set[str]] = defaultdict(set)
        self._content_keys: dict[str, str | None] = {}
        self._even_clips = self.layout is DATA_FOLDER and not uneven_clips
        own_train, files = self.layout.labels["train"], {"train": train_labels, "val": val_labels, "test": test_labels}
        self.named_splits = {split: label_path(self.root, file) for split, file in files.items() if file}
        self.layout = self.layout.with_labels(self.named_splits)
        self._labels = SplitFiles(self.root, self.layout.labels, label_unit, own_train, min_score, label_names or {})
        require(
            fold is None or not self.has_pseudo_labels,
            "A fold would validate on pseudo-labels. Leave out --data.fold.",
        )
        self._cache = FeatureCache(cache_gb * 1e9)
        self._datasets: dict[tuple[str, Needs], MomentDataset] = {}
        self._samples: dict[tuple[str, Needs], FeatureSamples] = {}

    @property
    def members(self) -> Sequence["MomentDataModule"]:
        """As in `Mixture`."""
        return (self,)

    def reading(self, split: str) -> Sequence["MomentDataModule"]:
        """As in `Mixture`."""
        return (self,)

    @property
    def has_pseudo_labels(self) -> bool:
        """Whether the train split is a file of predictions."""
        return self._labels.is_pseudo

    def annotations(self, split: str) -> list[Annotation]:
        """The records of "train", "val" or "test", as published."""
        if self._origin and (source := self.layout.labels[split]) is DATA_FOLDER.labels[split]:
            require(
                split == "train" or bool(source.present(self.root)),
                f"{self.root} has too few labelled videos for a {split} split, which takes whole videos. Training "
                "needs labels on a second video, and testing on a third. Add them, and run `vmr-zoo extract` again.",
            )
        path, records = self._labels.read(split)
        self._labels.warn(path)  # What went unread may explain a refusal below.
        check_split(records, split, path)
        records, used = self._timed(records, path), self.needs.windows or split != "train"
        times = Times(path, self._labels.unit, "--data.label_unit")
        if split == "train" and self.has_pseudo_labels:
            self._labels.warn(path, check_seconds(records, path))
        else:
            self._labels.warn(path, check_labels(records, times, refuse_windows=used, refuse_ratings=used))
        return records

    @property
    def main_metric(self) -> str | None:
        """The score that chooses a checkpoint where a recipe's own is not reported. None if the usual ones all are."""
        first = self.annotations("val")[0]
        return first.metric if isinstance(first, HighlightAnnotation) else next(iter(self.metrics), None)

    @property
    def all_records(self) -> list[Annotation]:
        """The records of all splits whose label files can be read."""
        return self._labels.records

    @property
    def label_files(self) -> list[list[Annotation]]:
        """The same, file by file."""
        with suppress(InputError):  # A subclass may make its records itself.
            return [*self._labels.readable.values()]
        return []

    def unchecked(self, split: str) -> list[Annotation]:
        """The records of a split's file, for a run that does not use them. There are none if it cannot be read."""
        with suppress(InputError, KeyError):
            return self._labels.read(split)[1]
        return []

    def content_keys(self, vids: Iterable[str]) -> dict[str, str]:
        """By id, a hash of each video's first stream, if the model reads videos."""
        keys, vids = self._content_keys, {*vids} if self.needs.video else set()
        if new := vids - keys.keys():
            keys |= dict.fromkeys(new) | content_keys(self.video_streams[0].store, new)
        return {vid: key for vid in vids if (key := keys[vid])}

    def feature_samples(self, split: str) -> FeatureSamples:
        """Hashes by id of a sample of the split's arrays: for each stream that is read, and for any text features."""
        if (split, self.needs) not in self._samples:
            dataset, records = self.dataset(split), self.annotations(split)  # The same records for every fold.
            video = [sample_hashes(store, (x.vid for x in records)) for store in dataset.video]
            text = sample_hashes(dataset.text, (x.qid for x in records)) if dataset.text else None
            self._samples[split, self.needs] = video, text
        return self._samples[split, self.needs]

    def features_hash(self, split: str) -> str:
        return digest(self.feature_samples(split))

    def _records(self, split: str) -> list[Annotation]:
        """Those that a run uses as that split: the same, unless it is given a `fold`."""
        if self.fold is None or split == "test":
            return self.annotations(split)
        return fold_of(self.annotations("train") + self.annotations("val"), self.fold, self.folds)[split]

    @property
    def video_dim(self) -> int:
        """The width of a clip with all its streams joined, read from the data."""
        return sum(self._stream_dims)

    @cached_property
    def text_dim(self) -> int:
        """The width of a word, read from the data. It is 0 without text features."""
        if not self.text_stream:
            return 0
        check_qids({str(path): records for path, records in self._labels.readable.items()})
        return self.text_stream.width(x.qid for x in self._labels.records)

    @property
    def preprocessing(self) -> Preprocessing:
        if not self.needs.video:
            return Preprocessing()
        encoder = (self._origin.encoder, self._origin.fingerprint) if self._origin else (None, None)
        needs = self.needs
        max_clips = needs.trained.max_clips if needs.trained else self.max_clips if needs.pooling else None
        prepared = Preprocessing(self._stream_dims, self.clip_seconds, max_clips, *encoder)
        prepared = replace(prepared, scale_text=needs.scaled_text, scale_video=needs.scaled_video)
        return with_shared_space(replace(prepared, clip_limit=needs.clip_limit), self)

    def is_related(self, stream: int) -> bool | None:
        """Whether that stream shares the sentences' space: as is known, or by the train split, or else by all."""
        is_clip = self.layout.is_published and canonical_name(self.video_names[stream]) == "clip" and self.pooled_stream
        if self.shared_stream or ((self._origin or is_clip) and not self.text_name):
            return True
        if stream not in self._related and (text := self.pooled_stream or self.text_stream):
            splits = [*self.label_files[:1], [x for records in self.label_files for x in records]]
            verdicts = (are_related(self.video_streams[stream].store, text.store, x) for x in splits)
            self._related[stream] = next((x for x in verdicts if x is not None), None)
        return self._related.get(stream)

    def dataset(self, split: str) -> MomentDataset:
        """A split's dataset. It first checks that every sample has its features."""
        if (split, self.needs) not in self._datasets:
            self._datasets[split, self.needs] = self._build(split)
        return self._datasets[split, self.needs]

    def _build(self, split: str) -> MomentDataset:
        records = self._training_records() if split == "train" else self._records(split)
        streams = self.video_streams if self.needs.video else []
        text = self.text_stream if self.needs.text else None
        textless = set() if self.needs.windows else self.without_text_features(records)
        audit, clips = Audit(deep=False), {}
        if streams:
            widths = dict(zip(streams, self._stream_dims, strict=True))
            clips = audit.videos(widths, records, self.clip_seconds, self.usual_clip_seconds, self._cut_audio)
        if text:
            audit.arrays(text, (record.qid for record in records if record.qid not in textless), self.text_dim)
        if pooled := self.pooled_stream if self.preprocessing.pooled_sentence else None:
            audit.arrays(pooled, (record.qid for record in records if record.qid not in textless), self.sentence_dim)
        audit.require_valid()
        if streams:
            vids = [*dict.fromkeys(x.vid for x in records)]
            self.check_features(vids[:: len(vids) // SAMPLED_VIDEOS + 1])
        dataset = MomentDataset(
            records,
            queries=of_other_videos(records, seed=0) if self.shuffle_queries and split != "train" else records,
            videos=of_other_videos(records, seed=1) if self.shuffle_videos and split != "train" else records,
            video=[stream.store for stream in streams],
            text=text.store if text else None,
            text_dim=self.text_dim if text else 0,
            preprocessing=self.preprocessing,
            cache=self._cache,
            textless=textless,
            resampled=[stream.store for stream in streams if stream.resampled],
            pooled=pooled.store if pooled else None,
            clips=clips,
            whole_up_to=math.inf if split == "train" else self._whole_up_to(),
            crops=self.crops(records, clips) if split == "train" else {},
            has_targets=self.needs.windows,
            has_pseudo_labels=split == "train" and self.has_pseudo_labels,
        )
        return replace(dataset, transforms=self._useful_transforms(dataset)) if split == "train" else dataset

    def _useful_transforms(self, dataset: MomentDataset) -> list[Transform]:
        reasons = [(x, x.why_idle(dataset)) for x in self.transforms]
        self._labels.say(f"The transform {type(x).__name__} is left out, since {why}." for x, why in reasons if why)
        return [x for x, why in reasons if not why]

    def crops(self, records: list[Annotation], clips: dict[str, int]) -> dict[str, int]:
        """The clips of a crop, for each training video that needs one. `clips` are those of the whole videos."""
        if not clips or self.needs.whole_up_to == math.inf:
            return {}
        if self.crop:
            return crop_sizes(records, clips, self.max_clips, self.needs.windows)
        check_pooling(records, clips, self.max_clips)
        return {}

    def _whole_up_to(self) -> float:
        """That of the model, or of the one that is being trained here."""
        if self.scores_whole_videos:
            return math.inf
        train = self._datasets.get(("train", self.needs))
        return self.needs.whole_up_to or (whole_up_to(*usual_and_longest(train.lengths)) if train else 0)

    def check_features(self, vids: list[str]) -> None:
        """Refuse these videos if they are padded, and splits with clips of different lengths. Warn of blank videos."""
        for stream in self.video_streams:
            gives_times = not self.clip_seconds and stream.store is self._timing_stream.store
            self._labels.say(check_blank_clips(stream.store, vids, refuse_padding=gives_times))
        if self._even_clips and not (self.clip_seconds or self.usual_clip_seconds):
            splits = {path.name: records for path, records in self._labels.readable.items()}
            check_clip_lengths(self._timing_stream, splits)

    def _timed(self, records: list[Annotation], path: Path) -> list[Annotation]:
        """A table need not give durations."""
        if not (vids := [*dict.fromkeys(x.vid for x in records if math.isnan(x.duration))]):
            return records
        if self.clip_seconds is None:
            raise InputError(f"{path} gives no duration for {vids[0]}. Add that column, or give --data.clip_seconds.")
        stream = self._timing_stream
        if missing := [vid for vid in vids if vid not in stream.store]:
            raise InputError(stream.missing(missing))
        durations = {vid: stream.store.shape(vid)[0] * self.clip_seconds for vid in vids}
        return [replace(x, duration=durations.get(x.vid, x.duration)) for x in records]

    def without_text_features(self, records: list[Annotation]) -> set[int | str]:
        """The ids of queries with no published text features. A weakly supervised model gets only their words."""
        return set()

    def _training_records(self) -> list[Annotation]:
        records = self._records("train")
        if not self.needs.windows:
            return [x.without_labels() for x in records]
        if all(isinstance(x, HighlightAnnotation) for x in records):
            return records
        records = repaired(records)
        require(
            bool(records),
            f"No training query in {self.root} has a window to learn from. DDCNet and CPL need none.",
        )
        return records

    @cached_property
    def _stream_dims(self) -> tuple[int, ...]:
        vids = [record.vid for record in self._labels.records]
        return tuple(stream.width(vids) for stream in self.video_streams)

    @cached_property
    def usual_clip_seconds(self) -> float | None:
        """The clip length that most videos share, against which the others are checked. None if that check is off."""
        if self.clip_seconds or not self._even_clips:
            return None
        return self._timing_stream.usual_clip_seconds(self._labels.records)

    @cached_property
    def video_streams(self) -> list[Stream]:
        return [
            Stream(video_store(source.find(self.root), source.parts), source, name in self.resample)
            for name, source in zip(self.video_names, self.video_sources, strict=True)
        ]

    @property
    def _cut_audio(self) -> list[Stream]:
        """Lighthouse's audio may run past a video's end. It is cut for a converted model, whose original cut it too."""
        streams = zip(self.video_names, self.video_streams, strict=True)
        return [x for name, x in streams if self.needs.clip_limit and canonical_name(name) == AUDIO]

    @property
    def _timing_stream(self) -> Stream:
        """The first whose clips are the video's."""
        return next(x for x in self.video_streams if not x.resampled)

    @cached_property
    def text_stream(self) -> Stream | None:
        return text_stream(self.text_source, self.root, self._labels.records) if self.text_source else None

    @cached_property
    def pooled_stream(self) -> Stream | None:
        """The sentences' `pooler_output`, if the text files hold it."""
        return pooled_sentences(self.text_stream, self._labels.records) if self.text_stream else None

    @cached_property
    def sentence_dim(self) -> int:
        """The width of a sentence's vector."""
        return self.pooled_stream.width(x.qid for x in self._labels.records) if self.pooled_stream else self.text_dim
