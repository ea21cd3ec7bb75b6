"""Whether a model is scored on videos that it was trained on."""

from collections.abc import Collection, Sequence

from vmr_zoo.data.checks import is_training_data, same_values
from vmr_zoo.data.datamodule import MomentDataModule
from vmr_zoo.data.dataset import MomentDataset
from vmr_zoo.data.provenance import TrainingData, content_keys, labels_hash
from vmr_zoo.errors import require
from vmr_zoo.types import Annotation

_FLAG = "give --data.allow_seen_videos true, and reports will mark the scores."


def seen_videos(trained: TrainingData, data: MomentDataModule, records: Sequence[Annotation]) -> set[str]:
    """The videos of these records that were trained on: by their features under any id, or by their ids."""
    vids, files = {x.vid for x in records}, [*data.label_files, records]
    seen = trained.copies(data.content_keys(vids)) if trained.contents else set()
    known = [x for file in files if labels_hash(file) == trained.labels for x in file]
    if not trained.contents and _shares_ids(trained, data):
        known += [x for file in files for x in trained.seen(file)]
        seen |= trained.named(vids)
    if trained.queries or data.fold is not None:  # A run may have trained on just a part of its file.
        known = trained.seen(known)
    return seen | (vids & {x.vid for x in known})


def _shares_ids(trained: TrainingData, data: MomentDataModule) -> bool:
    """Whether an id may mean here what it meant in training. Unrelated data sets may both have a `v0`."""
    same = same_values(trained.video[0], data.video_streams[0].store) if trained.video and data.needs.video else None
    return same is not False or is_training_data(trained, data)


def check_split(trained: TrainingData, data: MomentDataModule, split: str, whose: str = "the model") -> None:
    """Refuse a split that is about to be scored, or note in `data.seen_videos` what the user has allowed."""
    records = [x for x in data.dataset(split).annotations if x.is_labelled or split == "val"]
    seen = seen_videos(trained, data, records)
    require(not seen or data.allow_seen_videos, _problem(seen, records, f"{split} split", whose) + _FLAG)
    data.seen_videos[split] |= seen


def check_test_labels(trained: TrainingData, data: MomentDataModule, whose: str = "the model") -> None:
    """Refuse before training what `test` would refuse after it. The test split need not exist yet."""
    if not data.allow_seen_videos:
        seen = seen_videos(trained, data, records := [x for x in data.unchecked("test") if x.is_labelled])
        require(not seen, _problem(seen, records, "test split", whose) + _FLAG)


def check_dataset(trained: TrainingData, dataset: MomentDataset) -> None:
    """For a bare data loader, which tells nothing of the other splits."""
    records = [x for x in dataset.annotations if x.is_labelled]
    if trained.contents and dataset.video:
        seen = trained.copies(content_keys(dataset.video[0], {x.vid for x in records}))
    else:
        seen = trained.named(x.vid for x in records) | {x.vid for x in trained.seen(records)}
    remedy = "give the trainer a DataModule with allow_seen_videos=True."
    require(not seen, _problem(seen, records, "data loader", "the model") + remedy)


def _problem(seen: Collection[str], records: Sequence[Annotation], source: str, whose: str) -> str:
    return (
        f"{len(seen)} of the {source}'s {len({x.vid for x in records})} videos, such as {min(seen, default='')}, are "
        f"training videos of {whose} or copies of them, so its scores would be too high. Put each video in one "
        "split, or "
    )
