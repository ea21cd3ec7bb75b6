"""Feature streams: their widths, their names in the field, and the one that shares the sentence's space."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from vmr_zoo.data.features import POOLED, FeatureStore, text_store
from vmr_zoo.data.glove import GloVeStore
from vmr_zoo.data.layout import GLOVE, GLOVE_FILE, Source
from vmr_zoo.data.samples import CLIP_TOLERANCE
from vmr_zoo.errors import InputError, require
from vmr_zoo.types import Annotation

CLIP_ENCODER = "openai/clip-vit-base-patch32"
"""It made the published `clip` stream, and the text features beside it."""

CLIP_TEXT, AUDIO = "clip_text", "pann"
WIDTHS = {"clip": 512, "slowfast": 2304, "resnet": 2048, AUDIO: 2048, GLOVE: 300}

_SPELLINGS = {
    CLIP_TEXT: r"clip_text(_subs_train|_asr)?|txt_clip|query",
    "vgg": r"(vgg_)?rgb|vgg",
    **{name: name for name in (*WIDTHS, "i3d", "c3d")},
    GLOVE: f"{GLOVE}|{re.escape(GLOVE_FILE)}",
}

_TIMED_VIDEOS = 200  # Enough to tell the usual length of a clip.
_PROBED = 9  # Files. A damaged or odd one among them must not hide what the others hold.

Id = int | str


class Stream(NamedTuple):
    """A store of features, with what the data set says of it."""

    store: FeatureStore
    source: Source
    resampled: bool = False  # To the other streams' clips, so that its own count is free.

    def width(self, ids: Iterable[Id]) -> int:
        """The commonest among the first few arrays, so that one odd file gets the blame."""
        ids, widths = list(dict.fromkeys(ids)), Counter[int]()
        present = list(islice(filter(self.store.__contains__, ids), _PROBED))
        if not present:
            raise InputError(self.missing(ids))
        for id_ in present:
            with suppress(InputError):
                widths[self.store.shape(id_)[1]] += 1
        return widths.most_common(1)[0][0] if widths else self.store.shape(present[0])[1]

    def usual_clip_seconds(self, records: Iterable[Annotation]) -> float | None:
        """None if the videos are too few to tell, disagree, or were all sampled to one count."""
        durations, videos = [*{x.vid: x.duration for x in records if x.duration > 0}.items()], []
        for vid, duration in durations[:: len(durations) // _TIMED_VIDEOS + 1]:
            with suppress(InputError):
                videos.append((self.store.shape(vid)[0], duration))
        if len(videos) < 5 or len({clips for clips, _ in videos}) == 1:
            return None
        length = median(duration / clips for clips, duration in videos)
        agreeing = sum(abs(duration / length - clips) <= CLIP_TOLERANCE + clips / 50 for clips, duration in videos)
        return length if agreeing >= 0.8 * len(videos) else None

    def missing(self, ids: Sequence[Id]) -> str:
        others = f", and {len(ids) - 1} more like it" if len(ids) > 1 else ""
        missing = f"Missing: {self.store.locate(ids[0])}{others}."
        stem, _, suffix = str(ids[0]).rpartition(".")
        if stem and suffix[:1].isalpha() and stem in self.store:
            return f"{missing} There is {self.store.locate(stem).name}, so drop .{suffix} from the ids in the labels."
        return f"{missing} It is part of {self.source.what}. {self.source.origin}"


def canonical_name(folder: str) -> str:
    """Our name for a folder of features: `clip` for `data/vid_clip/`. An unknown folder keeps its own."""
    own = re.split(r"[/\\]", folder.rstrip("/\\"))[-1].strip(".")
    for name, spelling in _SPELLINGS.items():
        if re.fullmatch(rf"(umt_|vid_)?({spelling})(_features)?(\.hdf5|\.h5)?", own):
            return name
    return own


def text_stream(source: Source, root: Path, records: Sequence[Annotation]) -> Stream:
    """Stored text features, or those that a GloVe text file gives the records' sentences."""
    if (path := source.find(root)).suffix == ".txt":
        store = GloVeStore(path, {str(x.qid): x.query for x in records})
        require(bool(store.vectors), f"{path} has no word of the queries. Give a GloVe text file, unzipped.")
        return Stream(store, source)
    return Stream(text_store(path), source)


def pooled_sentences(text: Stream, records: Sequence[Annotation]) -> Stream | None:
    """The same files' `pooler_output`, if they hold it."""
    if isinstance(text.store, GloVeStore):
        return None
    store = text_store(text.store.path, POOLED)
    for qid in islice((x.qid for x in records if x.qid in store), _PROBED):
        with suppress(InputError):
            store.shape(qid)
            return Stream(store, text.source)
    return None
