"""A data set's splits: reading and checking their labels, repair for training, holding out, and shuffling."""

import logging
import random
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import combinations
from pathlib import Path

from vmr_zoo.annotations.checks import usable_windows
from vmr_zoo.annotations.labels import LabelFile, parse_labels
from vmr_zoo.annotations.names import Names, NamesAbsent, check_names
from vmr_zoo.annotations.pseudo_labels import holds_predictions, read_pseudo_labels
from vmr_zoo.data.layout import Source
from vmr_zoo.errors import InputError, require
from vmr_zoo.internals import is_first_process
from vmr_zoo.types import Annotation

SPLITS = ("train", "val", "test")
OWN_TRAIN = "own train"


log = logging.getLogger(__name__)


class SplitFiles:
    """The splits' label files, each of which is parsed once, and warned of once.

    Args:
        own_train: The data set's own train split. Beside pseudo-labels, it can be read as the split `OWN_TRAIN`.
        names: The files' own names. A file with none of them is read by the usual ones, if another file has them.
    """

    def __init__(
        self,
        root: Path,
        sources: Mapping[str, Source],
        unit: str | None,
        own_train: Source,
        min_score: float | None,
        names: Names,
    ) -> None:
        self.root, self.sources, self.unit, self.min_score = root, {**sources}, unit, min_score
        check_names(names)
        self.names = names
        found = sources["train"].present(root)
        self.is_pseudo = bool(found) and holds_predictions(root / found[0])
        if self.is_pseudo and own_train.present(root) and own_train is not sources["train"]:
            self.sources[OWN_TRAIN] = own_train
        require(
            min_score is None or self.is_pseudo or not found,
            "min_score chooses among pseudo-labels. Give predictions as --data.train_labels, or --data.min_score null.",
        )
        self._parsed: dict[tuple[Path, bool], LabelFile] = {}
        self._said: set[str] = set()

    def read(self, split: str) -> tuple[Path, list[Annotation]]:
        path = self.sources[split].find(self.root)
        is_pseudo = split == "train" and self.is_pseudo
        if (path, is_pseudo) not in self._parsed:
            self._parsed[path, is_pseudo] = self._parse(path, is_pseudo)
        return path, [*self._parsed[path, is_pseudo].records]

    def _parse(self, path: Path, is_pseudo: bool) -> LabelFile:
        if is_pseudo:
            return LabelFile(read_pseudo_labels(path, self.min_score, self._own_train), [])
        require(not holds_predictions(path), f"{path} holds predictions, which can serve as --data.train_labels alone.")
        try:
            return parse_labels(path, True, self.unit, self.names)
        except NamesAbsent:
            if not self._names_are_used:
                raise
        return parse_labels(path, True, self.unit)

    @cached_property
    def _names_are_used(self) -> bool:
        for source in self.sources.values():
            with suppress(InputError):
                return bool(parse_labels(source.find(self.root), True, self.unit, self.names))
        return False

    def _own_train(self) -> list[Annotation]:
        return self.read(OWN_TRAIN)[1] if OWN_TRAIN in self.sources else []

    def warn(self, path: Path, others: Iterable[str] = ()) -> None:
        """Log a file's own warnings, and `others`. Reading does not, as a run also opens splits that it never uses."""
        self.say((*(x.warnings if (x := self._parsed.get((path, False))) else ()), *others))

    def say(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._said and is_first_process():
                log.warning(warning)
            self._said.add(warning)

    @cached_property
    def readable(self) -> dict[Path, list[Annotation]]:
        """Whichever files can be read. The run that needs another will say what is wrong with it."""
        files, errors = [], []
        for split, source in self.sources.items():
            try:
                files.append(self.read(split))
            except InputError as error:
                errors.append((not source.present(self.root), error))
        if not files:
            raise min(errors, key=lambda x: x[0])[1]  # A broken file before a missing one.
        return dict(files)

    @property
    def records(self) -> list[Annotation]:
        return [record for records in self.readable.values() for record in records]


def repaired(records: Sequence[Annotation]) -> list[Annotation]:
    """Cut windows to their video; drop those that are then empty or reversed, and queries left with none."""
    kept, cut, dropped = [], 0, 0
    for record in records:
        usable = usable_windows(record)
        cut += sum(start < 0 or end > record.duration for start, end in usable)
        dropped += 0 if record.has_no_moment else len(record.windows) - len(usable)
        if usable:
            kept.append(replace(record, windows=tuple((max(a, 0.0), min(b, record.duration)) for a, b in usable)))
    if cut or dropped or len(kept) < len(records):
        log.warning(
            f"Training labels: {cut} windows cut to their video, {dropped} empty or reversed ones dropped, "
            f"{len(records) - len(kept)} queries left out for having none."
        )
    return kept


def check_split(records: Sequence[Annotation], split: str, source: object) -> None:
    """Refuse a file that would bring test queries into training or validation."""
    named = {x.split for x in records}
    require(
        split == "test" or "test" not in named or len(named) == 1,
        f"{source} is read whole as the {split} split, but marks some queries as test. Give each split its own file.",
    )


def check_qids(splits: Mapping[str, Sequence[Annotation]]) -> None:
    """Text features are filed by qid, so one qid must be one sentence."""
    seen: dict[str, tuple[str, str]] = {}
    for name, records in splits.items():
        for record in records:
            first, query = seen.setdefault(str(record.qid), (name, record.query))
            if query != record.query:
                raise InputError(
                    f"qid {record.qid} is one sentence in {first} and another in {name}. Text features are "
                    "filed by qid, so number the queries across all splits."
                )


def overlaps(splits: Mapping[str, Sequence[Annotation]], field: str = "vid", things: str = "videos") -> list[str]:
    """A sentence for each pair of splits that share values of this field."""
    values = {name: {str(getattr(x, field)) for x in records} for name, records in splits.items()}
    pairs = ((first, second, values[first] & values[second]) for first, second in combinations(splits, 2))
    return [f"The {a} and {b} splits share {len(both)} {things}, such as {min(both)}." for a, b, both in pairs if both]


def hold_out(records: Sequence[Annotation], share: float) -> tuple[list[Annotation], list[Annotation]]:
    """Split by video into (rest, held out). The choice depends on the video ids alone, not on a seed."""
    vids = _in_hash_order(records)
    held = set(vids[: max(1, round(share * len(vids)))])
    return [x for x in records if x.vid not in held], [x for x in records if x.vid in held]


def fold_of(records: Sequence[Annotation], fold: int, folds: int) -> dict[str, list[Annotation]]:
    """As "train" and "val", with every `folds`-th video in val. As in `hold_out`, no seed has a say."""
    vids = _in_hash_order(records)
    require(len(vids) >= folds, f"{folds} folds need as many videos, but train and val have {len(vids)}.")
    held = set(vids[fold::folds])
    return {"train": [x for x in records if x.vid not in held], "val": [x for x in records if x.vid in held]}


def _in_hash_order(records: Sequence[Annotation]) -> list[str]:
    return sorted({record.vid for record in records}, key=lambda vid: sha256(vid.encode()).digest())


def of_other_videos(records: Sequence[Annotation], seed: int) -> list[Annotation]:
    """For each record, one about another video."""
    require(len({record.vid for record in records}) > 1, "Shuffling needs more than one video.")
    rng = random.Random(seed)
    drawn = rng.sample(records, len(records))
    for index, record in enumerate(records):
        while drawn[index].vid == record.vid:
            drawn[index] = rng.choice(records)
    return drawn
