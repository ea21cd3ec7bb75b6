"""What is recorded of data: the encoder that made a folder's features, and what a model was trained on.

The hashes follow the content, so a copy of the data has the same ones. Checkpoints and runs store them, so their form
must not change.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vmr_zoo.data.features import FeatureStore
from vmr_zoo.data.streams import canonical_name
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, read_json
from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from vmr_zoo.data.datamodule import MomentDataModule
    from vmr_zoo.data.dataset import MomentDataset
    from vmr_zoo.data.mixed import SplitDataset
    from vmr_zoo.data.mixture import Data

SAMPLED_ARRAYS, SAMPLED_VALUES = 256, 2**23
_PROBES, _KEY_LENGTH = 8, 8

ORIGIN_FILE, _ORIGIN_VERSION = "encoder.json", 1


def digest(plain: object) -> str:
    """The hash of anything that JSON can hold."""
    return "sha256:" + sha256(json.dumps(plain).encode()).hexdigest()


def labels_hash(records: Iterable[Annotation]) -> str:
    """Of the records as read, so that line ends and the order of keys do not count."""
    return digest([[getattr(x, field.name) for field in fields(x) if field.compare] for x in records])


def sample_hashes(store: FeatureStore, ids: Iterable[int | str]) -> dict[str, str]:
    """A hash of each array in a sample that is spread over the ids, whatever their order."""
    hashes: dict[str, str] = {}
    values = 0
    for id_ in filter(store.__contains__, sorted({str(x) for x in ids}, key=digest)):
        array = store.read(id_).numpy()
        hashes[id_] = sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:16]
        values += array.size
        if len(hashes) >= SAMPLED_ARRAYS or values >= SAMPLED_VALUES:
            break
    return hashes


def content_keys(store: FeatureStore, vids: Iterable[str]) -> dict[str, str]:
    """By id, a short hash that tells a video under any other id, unless it is the same from start to end."""
    keys = {}
    for vid in filter(store.__contains__, vids):
        with suppress(InputError):  # A run that needs a damaged file will say so.
            array = store.read(vid).numpy()
            keys[vid] = _short(array.tobytes() + (ascii(vid).encode() if (array == array[0]).all() else b""))
    return keys


@dataclass(frozen=True)
class Features:
    """A video stream, or the text features.

    Attributes:
        name: As `video_features` or `text_features` takes it. None for a data set's default text features.
        width: 0 if a converted model's options do not tell it.
        probes: The hashes of a few arrays by id, which tell these features under any name.
        rows: Of text features, the most in a sample of the arrays: 1 for sentence vectors. 0 if it is not known.
        other_probes: Those of each further data set that the model was trained on, which may use the same ids.
    """

    name: str | None
    width: int
    probes: dict[str, str] = field(default_factory=dict, repr=False)
    rows: int = 0
    other_probes: list[dict[str, str]] = field(default_factory=list, repr=False)

    @property
    def all_probes(self) -> list[dict[str, str]]:
        return [self.probes, *self.other_probes]

    def matches(self, store: FeatureStore) -> bool | None:
        """Whether it has the same values. None if it has none of the probed arrays, as another data set's has not."""
        verdicts = []
        for probes in self.all_probes:
            with suppress(InputError):  # A run that needs a damaged file will say so.
                if found := sample_hashes(store, probes):
                    verdicts.append(found.items() <= probes.items())
        return max(verdicts, default=None)

    def with_probes(self, others: Iterable[dict[str, str]]) -> Self:
        distinct = {digest(x): x for x in (*self.all_probes, *others)}
        return replace(self, other_probes=[*distinct.values()][1:])


@dataclass(frozen=True)
class TrainingData:
    """What a model was trained on. Checkpoints and saved models carry it.

    Attributes:
        video: The streams, in the order in which they were joined.
        labels: The hash of the train split's records. It is empty for a converted model.
        features: The hash of a sample of its features, if that is known.
        queries: A short hash of each query's video and sentence, joined. They include those of earlier training.
        vids: Likewise for the ids of a benchmark's videos, which mean the same wherever they occur.
        contents: Likewise for the first stream of any other data set's videos.
        local_vids: Likewise for those videos' ids. They join `vids` if training goes on with the same data set's other
            streams, which `contents` cannot tell.
        changed_features: Whether earlier training read another first stream, so that `contents` cannot tell its videos.
        pseudo_labels: Whether any of the training was on a model's predictions.
    """

    video: tuple[Features, ...]
    text: Features | None
    labels: str
    features: str | None = None
    queries: str = field(default="", repr=False)
    vids: str = field(default="", repr=False)
    contents: str = field(default="", repr=False)
    local_vids: str = field(default="", repr=False)
    changed_features: bool = False
    pseudo_labels: bool = False

    @classmethod
    def of(cls, data: "Data", earlier: Self | None = None) -> Self:
        whole = cls._united([*map(cls._of_member, data.members)], earlier, data.dataset("train"))
        return replace(whole, labels=labels_hash(data.annotations("train")), features=data.features_hash("train"))

    @classmethod
    def of_dataset(cls, dataset: "SplitDataset", earlier: Self | None = None) -> Self:
        """As far as a bare data loader tells. Its streams go by the names of their folders."""
        records = [x for part in dataset.parts for x in part.annotations]
        return replace(cls._united([*map(cls._of_part, dataset.parts)], earlier, dataset), labels=labels_hash(records))

    @classmethod
    def _of_member(cls, data: "MomentDataModule") -> Self:
        (video, text), dataset = data.feature_samples("train"), data.dataset("train")
        streams = zip(data.video_names, data.preprocessing.stream_dims or (), video, strict=False)
        vids, published = {x.vid for x in dataset.annotations}, data.layout.is_published
        return cls(
            video=tuple(Features(name, width, _probes(sample)) for name, width, sample in streams),
            text=None if text is None else _text(data.text_name, dataset, text),
            labels="",
            vids=_joined(map(_id_key, vids) if published else ()),
            contents=_joined(() if published else data.content_keys(vids).values()),
            local_vids=_joined(() if published else map(_id_key, vids)),
            pseudo_labels=data.has_pseudo_labels,
        )

    @classmethod
    def _of_part(cls, dataset: "MomentDataset") -> Self:
        vids = {x.vid for x in dataset.annotations}
        streams = zip(dataset.video, dataset.preprocessing.stream_dims or (), strict=False)
        text = sample_hashes(dataset.text, (x.qid for x in dataset.annotations)) if dataset.text else None
        return cls(
            video=tuple(Features(canonical_name(x.path.stem), n, _probes(sample_hashes(x, vids))) for x, n in streams),
            text=None if text is None else _text(None, dataset, text),
            labels="",
            contents=_joined(content_keys(dataset.video[0], vids).values() if dataset.video else ()),
            local_vids=_joined(map(_id_key, vids)),
            pseudo_labels=dataset.has_pseudo_labels,
        )

    @classmethod
    def _united(cls, parts: Sequence[Self], earlier: Self | None, dataset: "SplitDataset") -> Self:
        """The first part's features, with all that any part or the earlier training has seen."""
        first, earlier = parts[0], earlier or cls((), None, "")
        records = [x for part in dataset.parts for x in part.annotations]
        # The same queries with other values are features that were extracted again, and replace the old.
        is_again = earlier.has_seen_most(records)

        def probed(ours: Sequence[Features], theirs: Iterable[Features | None]) -> Features:
            same = [x for x in theirs if x and (x.name, x.width) == (ours[0].name, ours[0].width)]
            before = [probes for x in same for probes in (x.other_probes if is_again else x.all_probes)]
            return ours[0].with_probes([*(x.probes for x in ours), *before])

        streams = [(x.video[0].name, x.video[0].width) for x in (first, earlier) if x.video]
        everything, is_changed = [*parts, earlier], len({*streams}) > 1
        stores = (store for part in dataset.parts for store in part.video)
        if is_changed and any(x.matches(store) for store in stores for x in earlier.video):
            everything.append(replace(earlier, vids=earlier.local_vids))
        return cls(
            video=tuple(probed(x, earlier.video) for x in zip(*(x.video for x in parts), strict=True)),
            text=first.text and probed([x.text for x in parts if x.text], [earlier.text]),
            labels="",
            queries=_joined([*_parted(earlier.queries), *map(_key, records)]),
            vids=_joined(key for x in everything for key in _parted(x.vids)),
            contents=_joined(key for x in everything for key in _parted(x.contents)),
            local_vids=_joined(key for x in everything for key in _parted(x.local_vids)),
            changed_features=earlier.changed_features or is_changed,
            pseudo_labels=any(x.pseudo_labels for x in everything),
        )

    @property
    def is_converted(self) -> bool:
        """Whether another code base did the training, so that only its options tell of the data."""
        return not self.labels

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, stored: dict[str, Any]) -> Self:
        video, text = tuple(Features(**x) for x in stored["video"]), stored["text"] and Features(**stored["text"])
        return replace(cls(**stored), video=video, text=text)

    def seen(self, records: Iterable[Annotation]) -> list[Annotation]:
        """Those of the records that the model was trained on."""
        keys = {*_parted(self.queries)}
        return [record for record in records if _key(record) in keys]

    def has_seen_most(self, records: Sequence[Annotation]) -> bool:
        return 2 * len(self.seen(records)) >= len(records) > 0

    def named(self, vids: Iterable[str]) -> set[str]:
        """Those of the ids that a benchmark's training videos had."""
        keys = {*_parted(self.vids)}
        return {vid for vid in vids if _id_key(vid) in keys}

    def copies(self, content_keys: Mapping[str, str]) -> set[str]:
        """Those of the videos that have the features of a training video."""
        keys = {*_parted(self.contents)}
        return {vid for vid, key in content_keys.items() if key in keys}


def _parted(joined: str) -> Iterator[str]:
    return (joined[start : start + _KEY_LENGTH] for start in range(0, len(joined), _KEY_LENGTH))


def _joined(keys: Iterable[str]) -> str:
    return "".join(sorted({*keys}))


def _short(identity: bytes) -> str:
    return b64encode(sha256(identity).digest()).decode()[:_KEY_LENGTH]


def _key(record: Annotation) -> str:
    return _short(ascii([record.vid, record.query.lower().strip(". ").split()]).encode())


def _id_key(vid: str) -> str:
    return _short(ascii(vid).encode())


def _text(name: str | None, dataset: "MomentDataset", sample: dict[str, str]) -> Features:
    rows = max((dataset.text.shape(qid)[0] for qid in sample), default=0) if dataset.text else 0
    return Features(name, dataset.text_dim, _probes(sample), rows)


def _probes(sample: dict[str, str]) -> dict[str, str]:
    return dict(islice(sample.items(), _PROBES))


@dataclass(frozen=True)
class Origin:
    """`encoder.json`: how a data folder's features were made.

    Attributes:
        encoder: Its Hub id or folder.
        fingerprint: A hash of its weights and preprocessing, which tells it wherever it has been moved.
        clip_seconds: One frame was encoded for each clip of this length.
    """

    encoder: str
    fingerprint: str
    clip_seconds: float

    def write(self, root: Path) -> None:
        with atomic(root / ORIGIN_FILE) as draft:
            draft.write_text(
                json.dumps({"format_version": _ORIGIN_VERSION, **asdict(self)}, indent=2), encoding="utf-8"
            )

    @classmethod
    def read(cls, root: Path) -> Self | None:
        """None for features that `vmr-zoo extract` did not make."""
        if not (root / ORIGIN_FILE).is_file():
            return None
        facts, problem = (
            read_json(root / ORIGIN_FILE),
            f"{root / ORIGIN_FILE} must hold encoder, fingerprint and clip_seconds.",
        )
        require(isinstance(facts, dict), problem)
        check_format_version(facts.pop("format_version", None), _ORIGIN_VERSION, root / ORIGIN_FILE)
        try:
            return cls(**facts)
        except TypeError:
            raise InputError(problem) from None
