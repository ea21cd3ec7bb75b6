"""Scores that mean the same for every query and video.

A raw cosine does not. Text that says nothing is fairly close to every picture, so gibberish can beat a true match.
Such text has a direction of its own in the encoder's space, and a sentence is scored by what it has beyond that.
"""

from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vmr_zoo import vectors
from vmr_zoo.video.cache import VideoCache, short_hash
from vmr_zoo.video.encoder import Encoder

WEAK = 0.5
"""A match that scores less is marked as weak. Nonsense scores about 0, and a clear match about 1."""

_CLEAR_MARGIN = 0.08  # Of cosine, over nonsense.
_UNRELATED_IMAGES = 0.4  # Their cosine. Two pictures are always far closer than a picture and a sentence.

# The bank of text by which scores are calibrated: random letters and empty phrases, and model-written sentences.
NONSENSE = (
    "bzmxvz pxnht uznspdc xrm",
    "fhllg",
    "oyq oiiuuori owyepotq",
    "9rkkel7 8vvq 2lig3b9",
    "brddbc yokshvwx vkhmqsz",
    "dsh kdjss dkas",
    "oup uquuyrr",
    "vh8",
    "fuyalc",
    "shf aghj sfjkls",
    "iww eytwtty",
    "m4jua0mb e1rvy 8wwznox",
    "figqjwo",
    "fjf jsajgklh kgd aklfgl",
    "wqptqqip",
    "ex5k",
    "mxq hlu",
    "hkhs daaj dfhkklh",
    "uttowrew riiru ewy ryete",
    "gscol",
    "cxm ddmai xxqjzqbc fkcohxus",
    "aslhss akj",
    "eteupiuw rywppw utyuoo uoypqi",
    "bfj24 kzq2s6c ba4l",
    "",
    "the",
    "a video",
    "a photo",
    "something",
    "???",
    "12345",
    "lorem ipsum dolor",
)

ORDINARY = (
    "a woman slices onions on a board",
    "two friends play cards at a table",
    "a family sings around a birthday cake",
    "a person ties their shoelaces",
    "runners cross the finish line",
    "a swimmer dives into a pool",
    "a magician shuffles a deck",
    "an elephant drinks from a river",
    "a flock of birds takes off",
    "lightning over a city at night",
    "rain runs down a window",
    "an aeroplane takes off",
    "a rocket lifts off",
    "a surgeon operates on a patient",
    "a cashier scans groceries",
    "a news presenter talks to the camera",
    "a slide with a bar chart",
    "a cartoon character jumps",
    "hands knead dough",
    "a busy street market",
    "a library full of shelves",
    "a woman puts on make-up",
    "two people shake hands",
    "the earth seen from space",
)


class Query(NamedTuple):
    """A clip's score is the inner product of its unit vector with `direction`, plus `offset`."""

    text: str  # The sentence, or the image's name.
    vector: np.ndarray  # As the encoder gave it.
    direction: np.ndarray
    offset: float = 0.0
    is_image: bool = False

    def scores(self, clips: np.ndarray) -> np.ndarray:
        """(clips, width) features to (clips,)."""
        return clips @ self.direction * vectors.inverse_norm(torch.from_numpy(clips)).numpy()[..., 0] + self.offset


class Scale(NamedTuple):
    nonsense: np.ndarray  # The mean direction of text that says nothing.
    floor: np.ndarray  # The least of it that is taken off, or else a long sentence would gain on a short one.

    @classmethod
    def fit(cls, nonsense: np.ndarray, ordinary: np.ndarray) -> "Scale":
        """From the (sentences, width) vectors of the bank's two halves."""
        direction = unit(unit(nonsense).mean(0))
        return cls(direction, np.asarray(np.mean([(unit(x) @ direction).mean() for x in (nonsense, ordinary)])))

    @classmethod
    def of(cls, encoder: Encoder, cache: VideoCache) -> "Scale":
        """The bank is encoded once for each encoder."""
        path = cache.folder / f"scale-{short_hash((NONSENSE, ORDINARY))}.safetensors"
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError):
            scale = cls.fit(encoder.sentences(NONSENSE).numpy(), encoder.sentences(ORDINARY).numpy())
            cache.save(path, save(scale._asdict()))
            return scale

    def sentence(self, text: str, vector: np.ndarray) -> Query:
        beyond = unit(vector) - np.maximum(unit(vector) @ self.nonsense, self.floor) * self.nonsense
        return Query(text, vector, beyond / _CLEAR_MARGIN)


def image_query(name: str, vector: np.ndarray) -> Query:
    """The picture itself scores 1, and an unrelated one about 0."""
    spread = 1 - _UNRELATED_IMAGES
    return Query(name, vector, unit(vector) / spread, -_UNRELATED_IMAGES / spread, is_image=True)


def unit(array: np.ndarray) -> np.ndarray:
    """`vectors.unit` for the arrays that Faiss and the cache hold."""
    return vectors.unit(torch.from_numpy(array)).numpy()
