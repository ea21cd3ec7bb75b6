"""The DataModule for a data folder, which the benchmarks build on."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from vmr_zoo.annotations import read_annotations
from vmr_zoo.data.dataset import MomentDataset
from vmr_zoo.data.features import FeatureStore, text_store, video_store
from vmr_zoo.data.layout import DATA_FOLDER, Layout, Source
from vmr_zoo.data.samples import Preprocessing, Sample, collate
from vmr_zoo.data.splits import queries_of_other_videos, repaired
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation

_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("test",)}


class MomentDataModule(LightningDataModule):
    """A data folder: `train.jsonl`, `val.jsonl` and `test.jsonl`, with `video` and `text` features.

    Args:
        root: The folder.
        video_features: The video streams to join, each a folder or an HDF5 file under `root`, or a name
            that the benchmark knows. By default `video`, or the benchmark's usual streams.
        text_features: The folder or HDF5 file of text features under `root`, if not the usual one.
        clip_seconds: The length of a clip. By default clips are spread evenly over each video.
        max_clips: Longer videos are average-pooled to this many clips. None is ever cut.
        batch_size: Queries per batch.
        num_workers: Data-loader processes.
        shuffle_queries: A control: outside training, give each video a sentence about another video. What
            a model scores then, it scores without understanding the sentence.
    """

    layout: ClassVar[Layout] = DATA_FOLDER
    default_clip_seconds: ClassVar[float | None] = None

    def __init__(
        self,
        root: str | Path,
        video_features: list[str] | None = None,
        text_features: str | None = None,
        clip_seconds: float | None = None,
        max_clips: int | None = None,
        batch_size: int = 32,
        num_workers: int = 0,
        shuffle_queries: bool = False,
    ) -> None:
        super().__init__()
        for name, value in {
            "clip_seconds": clip_seconds,
            "max_clips": max_clips,
            "batch_size": batch_size,
        }.items():
            require(value is None or value > 0, f"{name} must be positive, but is {value}.")
        require(num_workers >= 0, f"num_workers must not be negative, but is {num_workers}.")
        self.root = Path(root).expanduser()
        self.video_sources = [self.layout.stream(x) for x in video_features or self.layout.default_streams]
        self.text_source = self.layout.text_at(text_features)
        self.clip_seconds = clip_seconds or self.default_clip_seconds
        self.max_clips = max_clips
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.shuffle_queries = shuffle_queries
        self._datasets: dict[str, MomentDataset] = {}

    def annotations(self, split: str) -> list[Annotation]:
        """The records of "train", "val" or "test", as published."""
        return read_annotations(self.layout.labels[split].find(self.root))

    @property
    def video_dim(self) -> int:
        """The width of a clip with all its streams joined, read from the data."""
        return sum(self.preprocessing.stream_dims or ())

    @cached_property
    def text_dim(self) -> int:
        """The width of a word, read from the data."""
        return _width(self._text, self.text_source, [record.qid for record in self._all_records])

    @cached_property
    def preprocessing(self) -> Preprocessing:
        vids = [record.vid for record in self._all_records]
        widths = (_width(store, source, vids) for store, source in zip(self._video, self.video_sources, strict=True))
        return Preprocessing(tuple(widths), self.clip_seconds, self.max_clips)

    def dataset(self, split: str) -> MomentDataset:
        """A split's samples, once it is certain that each has its features."""
        if split not in self._datasets:
            records = self.annotations(split)
            if split == "train":
                records = repaired(records)
                require(bool(records), f"No training query in {self.root} has a window to learn from.")
            for store, source in zip(self._video, self.video_sources, strict=True):
                _require_all(store, source, (record.vid for record in records))
            _require_all(self._text, self.text_source, (record.qid for record in records))
            queries = queries_of_other_videos(records) if self.shuffle_queries and split != "train" else records
            self._datasets[split] = MomentDataset(
                records, queries, self._video, self._text, self.text_dim, self.preprocessing
            )
        return self._datasets[split]

    def setup(self, stage: str) -> None:
        for split in _SPLITS[stage]:
            self.dataset(split)

    def train_dataloader(self) -> DataLoader[Sample]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Sample]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Sample]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Sample]:
        return self._loader("test")

    def _loader(self, split: str) -> DataLoader[Sample]:
        return DataLoader(
            self.dataset(split),
            batch_size=self.batch_size,
            shuffle=split == "train",
            num_workers=self.num_workers,
            collate_fn=collate,
            pin_memory=torch.cuda.is_available(),
            persistent_workers=self.num_workers > 0,
        )

    @cached_property
    def _all_records(self) -> list[Annotation]:
        """Those of whichever splits are there: prediction needs the test split alone."""
        paths = [path for source in self.layout.labels.values() if (path := source.search(self.root))]
        seen: dict[str, tuple[Path, Annotation]] = {}
        for path in paths or [self.layout.labels["train"].find(self.root)]:
            for record in read_annotations(path):
                first_path, first = seen.setdefault(str(record.qid), (path, record))
                if first.query != record.query:
                    raise InputError(
                        f"qid {record.qid} is one sentence in {first_path} and another in {path}. Text features are "
                        "filed by qid, so number the queries across all splits."
                    )
        return [record for _, record in seen.values()]

    @cached_property
    def _video(self) -> list[FeatureStore]:
        return [video_store(source.find(self.root)) for source in self.video_sources]

    @cached_property
    def _text(self) -> FeatureStore:
        return text_store(self.text_source.find(self.root))


def _width(store: FeatureStore, source: Source, ids: list[int | str] | list[str]) -> int:
    present = next((id_ for id_ in ids if id_ in store), None)
    if present is None:
        raise _missing(store, source, list(dict.fromkeys(ids)))
    return store.read(present).shape[1]


def _require_all(store: FeatureStore, source: Source, ids: Iterable[int | str]) -> None:
    if missing := [id_ for id_ in dict.fromkeys(ids) if id_ not in store]:
        raise _missing(store, source, missing)


def _missing(store: FeatureStore, source: Source, ids: list[int | str]) -> InputError:
    others = f", and {len(ids) - 1} more like it" if len(ids) > 1 else ""
    return InputError(f"Missing: {store.locate(ids[0])}{others}. It is part of {source.what}. {source.origin}")
