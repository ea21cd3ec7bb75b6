"""Whether a model is scored on videos that it was trained on."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from vmr_zoo.data.checks import is_training_data
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.mixed import SplitDataset
from vmr_zoo.data.mixture import Data
from vmr_zoo.data.provenance import TrainingData, content_keys, labels_hash
from vmr_zoo.data.splits import of_other_videos
from vmr_zoo.errors import require
from vmr_zoo.types import Annotation

_SHUFFLES = 8
_FLAG = "give --data.allow_seen_videos true, and reports will mark the scores."


def seen_videos(trained: TrainingData, data: MomentDataModule, records: Sequence[Annotation]) -> set[str]:
    """The videos of these records that were trained on: by their features under any id, or by their ids."""
    vids, files = {x.vid for x in records}, [*data.label_files, records]
    seen = trained.copies(data.content_keys(vids)) if trained.contents else set()
    known = [x for file in files if labels_hash(file) == trained.labels for x in file]
    if (trained.vids or not trained.contents or trained.changed_features) and _shares_ids(trained, data):
        seen |= trained.named(vids)
        if not trained.contents or trained.changed_features:
            known += [x for file in files for x in trained.seen(file)]
    if trained.queries or data.fold is not None:  # A run may have trained on just a part of its file.
        known = trained.seen(known)
    return seen | (vids & {x.vid for x in known}) | _with_their_sentences(trained, records)


def _with_their_sentences(trained: TrainingData, records: Sequence[Annotation]) -> set[str]:
    """Whatever their features, videos are known that have their training sentences far more often than by chance.

    Unrelated data sets may both have a `v0` with "a goal". Then other videos' sentences match as often as its own.
    """
    if len(own := trained.seen(records)) <= 2 or len({x.vid for x in records}) == 1:
        return set()
    pairs = (pair for seed in range(_SHUFFLES) for pair in zip(records, of_other_videos(records, seed), strict=True))
    by_chance = len(trained.seen(replace(x, query=other.query) for x, other in pairs)) / _SHUFFLES
    return {x.vid for x in own} if len(own) > 3 * by_chance + 2 else set()


def _shares_ids(trained: TrainingData, data: MomentDataModule) -> bool:
    """Whether an id may mean here what it meant in training. Unrelated data sets may both have a `v0`."""
    same = trained.video[0].matches(data.video_streams[0].store) if trained.video and data.needs.video else None
    return same is not False or is_training_data(trained, data)


def check_split(trained: TrainingData, data: Data, split: str, whose: str = "the model") -> None:
    """Refuse a split that is about to be scored, or note in `data.seen_videos` what the user has allowed."""
    for member in data.reading(split):
        records = [x for x in member.dataset(split).annotations if x.is_labelled or split == "val"]
        seen = seen_videos(trained, member, records)
        problem = _problem(seen, records, f"{split} split", whose)
        require(not seen or member.allow_seen_videos, _where(data, member) + problem + _FLAG)
        member.seen_videos[split] |= seen


def check_test_labels(trained: TrainingData, data: Data, whose: str = "the model") -> None:
    """Refuse before training what `test` would refuse after it. The test split need not exist yet."""
    for member in (x for x in data.reading("test") if not x.allow_seen_videos):
        seen = seen_videos(trained, member, records := [x for x in member.unchecked("test") if x.is_labelled])
        require(not seen, _where(data, member) + _problem(seen, records, "test split", whose) + _FLAG)


def check_dataset(trained: TrainingData, dataset: SplitDataset) -> None:
    """For a bare data loader, which tells nothing of the other splits."""
    for part in dataset.parts:
        records = [x for x in part.annotations if x.is_labelled]
        seen = trained.named(x.vid for x in records) | _with_their_sentences(trained, records)
        if by_content := bool(trained.contents and part.video):
            seen |= trained.copies(content_keys(part.video[0], {x.vid for x in records}))
        if trained.changed_features or not by_content:
            seen |= {x.vid for x in trained.seen(records)}
        remedy = "give the trainer a DataModule with allow_seen_videos=True."
        require(not seen, _problem(seen, records, "data loader", "the model") + remedy)


def _where(data: Data, member: MomentDataModule) -> str:
    return "" if member is data else f"{member.root}: "


def _problem(seen: Collection[str], records: Sequence[Annotation], source: str, whose: str) -> str:
    return (
        f"{len(seen)} of the {source}'s {len({x.vid for x in records})} videos, such as {min(seen, default='')}, are "
        f"training videos of {whose} or copies of them, so its scores would be too high. Put each video in one "
        "split, or "
    )
