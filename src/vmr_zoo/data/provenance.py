"""What is recorded of data: the encoder that made a folder's features, and what a model was trained on.

The hashes follow the content, so a copy of the data has the same ones. Checkpoints and runs store them, so their form
must not change.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vmr_zoo.data.features import FeatureStore
from vmr_zoo.errors import InputError, check_format_version, require
from vmr_zoo.files import atomic, read_json
from vmr_zoo.types import Annotation

if TYPE_CHECKING:
    from vmr_zoo.data.datamodule import MomentDataModule

SAMPLED_ARRAYS, SAMPLED_VALUES = 256, 2**23
_PROBES, _KEY_LENGTH = 8, 8

ORIGIN_FILE, _ORIGIN_VERSION = "encoder.json", 1


def digest(plain: object) -> str:
    """The hash of anything that JSON can hold."""
    return "sha256:" + sha256(json.dumps(plain).encode()).hexdigest()


def labels_hash(records: Iterable[Annotation]) -> str:
    """Of the records as read, so that line ends and the order of keys do not count."""
    return digest([[getattr(x, field.name) for field in fields(x)] for x in records])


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


@dataclass(frozen=True)
class Features:
    """A video stream, or the text features.

    Attributes:
        name: As `video_features` or `text_features` takes it. None for a data set's default text features.
        width: 0 if a converted model's options do not tell it.
        probes: The hashes of a few arrays by id, which tell these features under any name.
    """

    name: str | None
    width: int
    probes: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class TrainingData:
    """What a model was trained on. Checkpoints and saved models carry it.

    Attributes:
        video: The streams, in the order in which they were joined.
        labels: The hash of the train split's records. It is empty for a converted model.
        features: The hash of a sample of its features, if that is known.
        queries: A short hash of each query's video and sentence, joined. They include those of earlier training.
    """

    video: tuple[Features, ...]
    text: Features | None
    labels: str
    features: str | None = None
    queries: str = field(default="", repr=False)

    @classmethod
    def of(cls, data: "MomentDataModule", earlier: Self | None = None) -> Self:
        video, text = data.feature_samples("train")
        streams = zip(data.video_names, data.preprocessing.stream_dims or (), video, strict=False)
        keys = {*map(_key, data.dataset("train").annotations), *(earlier._keys() if earlier else ())}
        return cls(
            video=tuple(Features(name, width, _probes(sample)) for name, width, sample in streams),
            text=None if text is None else Features(data.text_name, data.text_dim, _probes(text)),
            labels=labels_hash(data.annotations("train")),
            features=data.features_hash("train"),
            queries="".join(sorted(keys)),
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
        keys = set(self._keys())
        return [record for record in records if _key(record) in keys]

    def _keys(self) -> Sequence[str]:
        return [self.queries[start : start + _KEY_LENGTH] for start in range(0, len(self.queries), _KEY_LENGTH)]


def _key(record: Annotation) -> str:
    identity = ascii([record.vid, record.query.lower().strip(". ").split()])
    return b64encode(sha256(identity.encode()).digest()).decode()[:_KEY_LENGTH]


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
