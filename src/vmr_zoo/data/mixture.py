"""The DataModule for several data sets in one run."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from vmr_zoo.data.base import BaseDataModule
from vmr_zoo.data.crops import usual_and_longest, whole_up_to
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.layout import label_path
from vmr_zoo.data.mixed import MixedDataset, under_name
from vmr_zoo.data.provenance import digest
from vmr_zoo.data.samples import Needs, Preprocessing, in_common
from vmr_zoo.data.streams import canonical_name
from vmr_zoo.errors import InputError, require
from vmr_zoo.parts import accepted, construct, parameters, part_class, unpacked
from vmr_zoo.settings import checked
from vmr_zoo.types import Annotation, HighlightAnnotation

_OF_THE_RUN = ("batch_size", "num_workers", "min_batches", "prefetch", "weights", "fold", "folds")
_HOOKS = (
    *(f"{x}_dataloader" for x in ("train", "val", "test", "predict")),
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer", "state_dict"),
)
_LABELS = ("train_labels", "val_labels", "test_labels")

log = logging.getLogger(__name__)


class Mixture(BaseDataModule):
    """What `MomentDataModule` gives for a list of roots. Its ids are the members', after their name and a slash.

    Args:
        kind: The members' class, unless one names another.
        roots: Each member's path, or its own settings.
        settings: Those of all members.

    Attributes:
        members: A DataModule for each data set.
        names: Each one's `name`, or else that of its folder.
    """

    def __init__(self, kind: type, roots: Sequence[Any], settings: Mapping[str, Any]) -> None:
        require(bool(roots), "root must name at least one data folder.")
        weights, cache_gb = (
            settings.get("weights"),
            settings.get("cache_gb", parameters(MomentDataModule)["cache_gb"].default),
        )
        require(
            weights is None or (len(weights) == len(roots) and all(0 < x < math.inf for x in weights)),
            f"weights must be one number above 0 for each of the {len(roots)} data sets, but are {weights}.",
        )
        shared = {name: x for name, x in settings.items() if name != "weights"}
        shared |= accepted(kind, {"cache_gb": cache_gb / len(roots)})
        entries = [_entry(kind, x, shared) for x in roots]
        self.members, first = [x.data for x in entries], entries[0].data
        require(
            settings.get("min_score") is None or self.has_pseudo_labels,
            "min_score chooses among pseudo-labels, and no data set has any. Give --data.min_score null.",
        )
        folders = _names([x.root.resolve() for x in self.members])
        self.names = [x.name or folder for x, folder in zip(entries, folders, strict=True)]
        self._scored = sorted((x.data for x in entries if x.scored), key=self._name)  # Whatever their order.
        super().__init__(first.batch_size, first.num_workers, first.min_batches, first.prefetch)
        self.weights, self.fold, self.folds = weights and [*weights], first.fold, first.folds
        self._datasets: dict[tuple[str, Needs], MixedDataset] = {}

    @property
    def needs(self) -> Needs:
        return self.members[0].needs

    @needs.setter
    def needs(self, needs: Needs) -> None:
        for member in self.members:
            member.needs = needs

    def reading(self, split: str) -> list[MomentDataModule]:
        """The members that have this split. All must have a train split, and one must have each other."""
        if split == "train":
            return self.members
        require(bool(self._scored), f"Every data set has `scored: false`, so there is no {split} split.")
        return [x for x in self._scored if _has(x, split)] or self._scored  # Their error says what is missing.

    def _name(self, member: MomentDataModule) -> str:
        return self.names[self.members.index(member)]

    @property
    def scored_names(self) -> list[str]:
        """Those of the data sets that get scores of their own."""
        return [*dict.fromkeys(map(self._name, self._scored))]

    def annotations(self, split: str) -> list[Annotation]:
        """The records of "train", "val" or "test", as published."""
        records = [under_name(self._name(x), y) for x in self.reading(split) for y in x.annotations(split)]
        return records if split == "train" else [records[n] for n in _firsts(records)]

    def dataset(self, split: str) -> MixedDataset:
        if (split, self.needs) not in self._datasets:
            self._datasets[split, self.needs] = self._build(split)
        return self._datasets[split, self.needs]

    def prepare_data(self) -> None:
        for member in self.members:
            member.prepare_data()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        for member in self.members:
            if all(member in self.reading(split) for split in self.splits(stage)):
                member.setup(stage)

    def _build(self, split: str) -> MixedDataset:
        members = self.reading(split)
        _ = self.preprocessing, self.needs.text and self.text_dim  # These refuse members that disagree.
        dataset = MixedDataset([x.dataset(split) for x in members], [*map(self._name, members)])
        if split == "train":
            for name, weight in zip(self.names, self.weights or (), strict=False):
                require(
                    weight * len(dataset.epoch()) >= sum(self.weights or ()),
                    f"With the weights {self.weights}, an epoch would have no sample of {name}. Raise its weight.",
                )
            return dataset
        for member in (x for x in self._scored if self._name(x) not in dataset.names):
            log.info(f"{member.root} has no {split} split, so it gets no {split} scores.")
        kinds = {x.metric if isinstance(x, HighlightAnnotation) else "windows" for x in dataset.annotations}
        require(
            len(kinds) == 1,
            f"The {split} splits have labels of different kinds ({', '.join(sorted(kinds))}), which no one score "
            "covers. Train on some of the data sets without scoring them, as in {root: DIR, scored: false}.",
        )
        if not self.needs.whole_up_to and (train := self._datasets.get(("train", self.needs))):
            limit = whole_up_to(*usual_and_longest(train.lengths))  # The model's rests on all the training videos.
            pairs = zip(members, dataset.parts, strict=True)
            dataset.parts = [y if x.scores_whole_videos else replace(y, whole_up_to=limit) for x, y in pairs]
        return dataset.subset(_firsts(dataset.annotations))

    def features_hash(self, split: str) -> str:
        return digest([x.features_hash(split) for x in self.reading(split)])

    @property
    def preprocessing(self) -> Preprocessing:
        if self.needs.video:
            self._check_streams()
        return in_common({title: x.preprocessing for title, x in self._titled.items()})

    def _check_streams(self) -> None:
        streams = {title: [*map(canonical_name, x.video_names)] for title, x in self._titled.items()}
        orders, sets = ({kind(x) for x in streams.values()} for kind in (tuple, frozenset))
        are_renamed = len(sets) == len(orders) and self.members[0].allow_other_features
        require(
            len(orders) == 1 or are_renamed,
            f"The data sets must have the same video streams in the same order, but have {_listed(streams)}. If those "
            "are the same features under other names, give --data.allow_other_features true.",
        )

    @property
    def video_dim(self) -> int:
        return self._width("video_dim", "video features", "Use one encoder's features for all.")

    @property
    def text_dim(self) -> int:
        return self._width("text_dim", "text features", "Use one encoder's for all, or --data.text_features false.")

    @property
    def sentence_dim(self) -> int:
        return self._width("sentence_dim", "sentence vectors", "Use one encoder's features for all.")

    def _width(self, name: str, what: str, remedy: str) -> int:
        widths = {title: getattr(x, name) for title, x in self._titled.items()}
        shown = _listed({title: x or "none" for title, x in widths.items()})
        require(len({*widths.values()}) == 1, f"The data sets' {what} must be equally wide, but have {shown}. {remedy}")
        return getattr(self.members[0], name)

    @cached_property
    def _titled(self) -> dict[str, MomentDataModule]:
        """By what a message calls them."""
        roots = [str(x.root) for x in self.members]
        return {x if roots.count(x) == 1 else f"{x} (entry {n + 1})": self.members[n] for n, x in enumerate(roots)}

    @property
    def metrics(self) -> tuple[str, ...]:
        named = [x.metrics for x in self._scored]
        return tuple(dict.fromkeys(name for x in named for name in x)) if all(named) else ()

    @property
    def main_metric(self) -> str | None:
        named = [x.main_metric for x in self.reading("val")]
        return named[0] if all(named) else None

    @property
    def has_pseudo_labels(self) -> bool:
        return any(x.has_pseudo_labels for x in self.members)

    @property
    def seen_videos(self) -> dict[str, set[str]]:
        return {
            split: {f"{self._name(x)}/{vid}" for x in self.members for vid in x.seen_videos[split]}
            for split in ("val", "test")
        }


Data = MomentDataModule | Mixture
"""A DataModule of the zoo's."""


def with_absolute_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a DataModule's settings that name files, as they hold from any folder."""
    root, labels = settings["root"], [x for x in _LABELS if isinstance(settings.get(x), str)]
    if isinstance(root, list):
        entries = [_absolute_entry(x) for x in root]
        paths = [Path(x["root"] if isinstance(x, dict) else x) for x in entries]
    else:
        paths = [Path(root).expanduser().resolve()]
    found = {name: {label_path(x, settings[name]) for x in paths} for name in labels}
    files = {name: next(iter(x)) for name, x in found.items() if len(x) == 1}
    return {"root": entries if isinstance(root, list) else str(paths[0]), **files}


def _absolute_entry(entry: Any) -> str | dict[str, Any]:
    path, own = _settings_of(entry)
    own |= with_absolute_paths(own)
    return ({"class_path": path} if path else {}) | own if isinstance(entry, Mapping) else own["root"]


def _settings_of(entry: Any) -> tuple[str, dict[str, Any]]:
    path, own = unpacked({**entry} if isinstance(entry, Mapping) else {"root": entry})
    require(
        isinstance(own.get("root"), str | PathLike),
        f"Each data set is a path, or its settings with one as `root`, and not {entry!r:.60}. Quote a path of digits.",
    )
    return path, own


class _Entry(NamedTuple):
    data: MomentDataModule
    scored: bool
    name: str | None


def _entry(kind: type, entry: Any, shared: Mapping[str, Any]) -> _Entry:
    path, own = _settings_of(entry)
    is_scored, title = own.pop("scored", True), own.pop("name", None)
    require(
        title is None or (isinstance(title, str) and bool(re.fullmatch(r"[\w.-]+", title))),
        f"A data set's name is one word, not {title!r:.60}.",
    )
    require(isinstance(is_scored, bool), f"scored must be true or false, not {is_scored!r:.60}.")
    for name in own.keys() & _OF_THE_RUN:
        raise InputError(f"{name} is one for the whole run, so give it as --data.{name}, and not for {own['root']}.")
    cls = part_class(path if "." in path else f"vmr_zoo.data.{path}") if path else kind
    require(issubclass(cls, MomentDataModule), f"{path} is no MomentDataModule.")
    checked(cls, {name: x for name, x in own.items() if name != "transforms"}, "--data.root: ")
    for hook in (x for x in _HOOKS if getattr(cls, x) is not getattr(MomentDataModule, x)):
        raise InputError(f"{cls.__name__} has its own {hook}, which would not run among several data sets.")
    settings = {**(shared if cls is kind else accepted(cls, shared)), **own}
    if settings.get("min_score") is not None and "min_score" not in own:  # It is for those with pseudo-labels.
        data = construct(cls, settings | {"min_score": None})
        if not data.has_pseudo_labels:
            return _Entry(data, is_scored, title)
    return _Entry(construct(cls, settings), is_scored, title)


def _names(roots: Sequence[Path]) -> list[str]:
    """Different folders of one name are numbered."""
    alike = [[*dict.fromkeys(x for x in roots if x.name == root.name)] for root in roots]
    return [x.name if len(y) == 1 else f"{x.name}#{y.index(x) + 1}" for x, y in zip(roots, alike, strict=True)]


def _has(member: MomentDataModule, split: str) -> bool:
    """A split with no file of its own is held out of another."""
    source = member.layout.labels.get(split)
    return source is None or split in member.named_splits or bool(source.present(member.root))


def _firsts(records: Sequence[Annotation]) -> list[int]:
    """A folder may be listed twice, with other training labels. Its queries are scored once."""
    firsts: dict[int | str, int] = {}
    for n, x in enumerate(records):
        if x != records[firsts.setdefault(x.qid, n)]:
            raise InputError(f"Two data sets have different queries as {x.qid}. Give each entry a `name` of its own.")
    return [*firsts.values()]


def _listed(values: Mapping[str, object]) -> str:
    return " and ".join(f"{x} in {title}" for title, x in values.items())
