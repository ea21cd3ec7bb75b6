"""The splits of a folder that `extract` makes: which videos are held out, and `splits.json`, which remembers that."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from vmr_zoo.annotations.labels import label_lines, parse_labels, write_annotations
from vmr_zoo.data.provenance import digest
from vmr_zoo.data.splits import SPLITS
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, lines, read_json
from vmr_zoo.io.migrations import SPLITS_VERSION, migrate_splits
from vmr_zoo.types import Annotation

SPLITS_FILE = "splits.json"

Splits = dict[str, list[Annotation]]

log = logging.getLogger(__name__)


class History(NamedTuple):
    """`splits.json`. It forgets no video, so that none which was trained on is ever held out.

    Attributes:
        videos: The split of each video, by the hash of its file.
        paths: The same by path, for a file that is changed in its place.
        written: The hash of each split's label file, as it was written.
    """

    videos: dict[str, str]
    paths: dict[str, str]
    written: dict[str, str]

    @classmethod
    def read(cls, out: Path, digests: Mapping[str, str]) -> Self:
        """`digests` are those of the videos that the folder has features of, by vid."""
        if not (path := out / SPLITS_FILE).is_file():
            return cls({}, {}, {})
        stored, problem = read_json(path), f"{path} is damaged. Restore it, or delete it to split the videos anew."
        require(isinstance(stored, dict) and isinstance(stored.get("videos"), dict), problem)
        check_format_version(stored.get("format_version"), SPLITS_VERSION, path)
        require(all(x in SPLITS for x in stored["videos"].values()), problem)
        stored = migrate_splits(stored, digests)
        require(all(isinstance(stored.get(name), dict) for name in cls._fields), problem)
        return cls(*(stored[name] for name in cls._fields))

    def split(
        self,
        records: Sequence[Annotation],
        sources: Mapping[str, str],
        digests: Mapping[str, str],
        places: Mapping[str, str],
    ) -> "Division":
        """`by_source` under this history. `places` are the vids' paths."""
        listed = {vid: self.paths[place] for vid, place in places.items() if place in self.paths and vid in sources}
        earlier = listed | {vid: self.videos[key] for vid, key in digests.items() if key in self.videos}
        splits = by_source(records, sources, digests, earlier)
        sizes = Counter(sources.values())
        moved = {x.vid for x in splits["train"] if not x.split and sizes[sources[x.vid]] > 1}
        now = {x.vid: split for split in reversed(SPLITS) for x in splits[split]}
        history = self._replace(
            videos=self.videos | {digests[vid]: split for vid, split in now.items()},
            paths=self.paths | {places[vid]: split for vid, split in now.items()},
        )
        return Division(splits, history, {vid: x for vid, x in listed.items() if vid in moved and x != "train"})

    def write(self, out: Path) -> None:
        with atomic(out / SPLITS_FILE) as draft:
            draft.write_text(json.dumps({"format_version": SPLITS_VERSION, **self._asdict()}, indent=2))


class Division(NamedTuple):
    splits: Splits
    history: History  # With these splits in it.
    moved: dict[str, str]  # The held-out split that a vid has left, to join a copy or a clip in training.


def by_source(
    records: Sequence[Annotation], sources: Mapping[str, str], digests: Mapping[str, str], earlier: Mapping[str, str]
) -> Splits:
    """Each split's records. Where none names val or test, about a tenth of the training videos are held out as that.

    Args:
        sources: Each vid's group, which is held out whole or not at all.
        digests: Of the videos' files. They decide which are held out, and no name does.
        earlier: The split that a vid had before, labelled now or not. Its group stays there.
    """
    splits = {split: [x for x in records if (x.split or "train") == split] for split in SPLITS}
    placed = {sources[x.vid] for x in splits["val"] + splits["test"]}
    groups: dict[str, set[str]] = defaultdict(set)
    for vid in sorted({x.vid for x in splits["train"] if sources[x.vid] not in placed}, key=digests.__getitem__):
        groups[sources[vid]].add(vid)
    # A group that was in several splits goes to the one of which a model has seen the most.
    before = {sources[vid]: split for split in reversed(SPLITS) for vid in earlier if earlier[vid] == split}
    wanted = max(1, round(len({x.vid for x in splits["train"]}) / 10))
    missing = [x for x in ("val", "test") if not splits[x]]
    kept = {x: {vid for name in [*groups] if before.get(name) == x for vid in groups.pop(name)} for x in missing}
    for split, held in kept.items():
        for name in sorted((x for x in groups if x not in before), key=lambda x: max(len(groups[x]), wanted)):
            if len(groups) > 1 and len(held) < wanted and (not held or len(held) + len(groups[name]) <= 1.5 * wanted):
                held |= groups.pop(name)
        splits[split] = [x for x in splits["train"] if x.vid in held]
        splits["train"] = [x for x in splits["train"] if x.vid not in held]
    return splits


def check_unedited(out: Path, division: Division, encoded: Collection[int | str]) -> None:
    """Refuse to replace a label file that holds a change of the user's.

    Args:
        encoded: The qids that have text features, and so were written before.
    """
    splits, history, moved = division
    for split, members in splits.items():
        if not (path := out / f"{split}.jsonl").is_file():
            continue
        if digest([*lines(path)]) in (history.written.get(split), digest(label_lines(members))):
            continue
        as_before = [x for name, records in splits.items() for x in records if moved.get(x.vid, name) == split]
        if split in history.written or not _loses_nothing(path, as_before, encoded):
            raise InputError(
                f"{path} has edits that your labels lack, and would lose them. Make them in your own label file, then "
                f"delete {path.name} and run this again. No label file was changed."
            )


def _loses_nothing(path: Path, members: Sequence[Annotation], encoded: Collection[int | str]) -> bool:
    """For a file with no recorded hash: all its queries stay, and none that was deleted from it returns."""
    old = Counter((x.query, x.windows) for x in parse_labels(path, need_durations=False).records)
    written_before = Counter((x.query, x.windows) for x in members if x.qid in encoded)
    return written_before <= old <= Counter((x.query, x.windows) for x in members)


def write_splits(out: Path, division: Division) -> None:
    """Write the label files, and then their history."""
    splits, history, moved = division
    if moved:
        log.warning(
            f"{len(moved)} held-out videos, such as {min(moved)}, move to train, where a copy or another clip of their "
            "source is. Earlier scores on them were too high."
        )
    for split, members in splits.items():
        if members:
            write_annotations(out / f"{split}.jsonl", members)
        else:
            (out / f"{split}.jsonl").unlink(missing_ok=True)
            log.warning(
                f"No video is left for the {split} split, as copies and clips of one source stay together. Label a new "
                "video, give the labels a split column, or split anew in another folder."
            )
    history._replace(written={split: digest(label_lines(x)) for split, x in splits.items()}).write(out)
