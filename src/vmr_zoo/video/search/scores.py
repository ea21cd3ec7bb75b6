"""Scores that mean the same for every query and video.

A raw cosine does not. Text that says nothing is fairly close to every picture, so gibberish can beat a true match.
Such text has a direction of its own in the encoder's space, and a sentence is scored by what it has beyond that.
"""

from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.identity import short_hash
from vmr_zoo.video.search.bank import NONSENSE, ORDINARY
from vmr_zoo.video.store import FeatureStore

WEAK = 0.5
"""A match that scores less is marked as weak. Nonsense scores about 0, and a clear match about 1."""

_CLEAR_MARGIN = 0.08  # Of cosine, over nonsense.
_UNRELATED_IMAGES = 0.4  # Their cosine. Two pictures are always far closer than a picture and a sentence.


class Query(NamedTuple):
    """A clip's score is the inner product of its unit vector with `direction`, plus `offset`."""

    text: str  # The sentence, or the image's name.
    vector: np.ndarray  # As the encoder gave it.
    direction: np.ndarray
    offset: float = 0.0
    is_image: bool = False

    def scores(self, clips: np.ndarray) -> np.ndarray:
        """(clips, width) features to (clips,)."""
        return clips @ self.direction / _norms(clips) + self.offset


class Scale(NamedTuple):
    nonsense: np.ndarray  # The mean direction of text that says nothing.
    floor: np.ndarray  # The least of it that is taken off, or else a long sentence would gain on a short one.

    @classmethod
    def fit(cls, nonsense: np.ndarray, ordinary: np.ndarray) -> "Scale":
        """From the (sentences, width) vectors of the bank's two halves."""
        direction = unit(unit(nonsense).mean(0))
        return cls(direction, np.asarray(np.mean([(unit(x) @ direction).mean() for x in (nonsense, ordinary)])))

    @classmethod
    def of(cls, encoder: Encoder, store: FeatureStore) -> "Scale":
        """The bank is encoded once for each encoder."""
        path = store.folder / f"scale-{short_hash((NONSENSE, ORDINARY))}.safetensors"
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError):
            scale = cls.fit(encoder.sentences(NONSENSE).numpy(), encoder.sentences(ORDINARY).numpy())
            store.save(path, save(scale._asdict()))
            return scale

    def sentence(self, text: str, vector: np.ndarray) -> Query:
        beyond = unit(vector) - np.maximum(unit(vector) @ self.nonsense, self.floor) * self.nonsense
        return Query(text, vector, beyond / _CLEAR_MARGIN)


def image_query(name: str, vector: np.ndarray) -> Query:
    """The picture itself scores 1, and an unrelated one about 0."""
    spread = 1 - _UNRELATED_IMAGES
    return Query(name, vector, unit(vector) / spread, -_UNRELATED_IMAGES / spread, is_image=True)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _norms(vectors)[..., None]


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors)).clip(1e-12)  # It makes no copy, as `norm` does.
