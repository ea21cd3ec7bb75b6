"""Scores that mean the same for every query and video.

A raw cosine does not. Text that says nothing is fairly close to every picture, so gibberish can beat a true match. A
personal phrasing, as in "my sister at her wedding", is close to every home video. Each has a direction of its own in
the encoder's space, and a sentence is scored by what it has beyond them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vmr_zoo import vectors
from vmr_zoo.video.cache import VideoCache, short_hash
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.search.bank import NONSENSE, NOUNS, ORDINARY, SPOKEN

WEAK = 0.5
"""A match that scores less is marked as weak. Nonsense scores about 0, and a clear match about 1."""

_CLEAR_MARGIN = 0.08  # Of cosine over nonsense, for a sentence with the content of an ordinary one.
_LEAST, _MOST = 0.88, 1.3  # Of that content. Less may be noise, and more is rarely all in one frame.
_RIDGE = 0.3
_SPOKEN = 0.3, 0.7  # The probe's values over which the correction sets in.
# The direction tells how much a clip looks like a home video, but noisily. So most of the correction is a constant.
_PHRASING, _SPOKEN_OFFSET = 0.4, 0.3
_OTHER_SCENES = 0.7  # Their cosine with a picture. Two pictures are always far closer than a picture and a sentence.


class Query(NamedTuple):
    """A clip's score is the inner product of its unit vector with `direction`, plus `offset`."""

    text: str  # The sentence, or the image's name.
    vector: np.ndarray  # As the encoder gave it.
    direction: np.ndarray
    offset: float = 0.0
    is_image: bool = False

    def scores(self, clips: np.ndarray) -> np.ndarray:
        """(clips, width) features to (clips,)."""
        rows = torch.from_numpy(clips).float()
        return (rows @ torch.from_numpy(self.direction) * vectors.inverse_norm(rows)[..., 0]).numpy() + self.offset


class Scale(NamedTuple):
    nonsense: np.ndarray  # The mean direction of text that says nothing.
    floor: np.ndarray  # The least of it that is taken off, or else a long sentence would gain on a short one.
    content: np.ndarray  # The length of what an ordinary sentence has beyond that.
    phrasing: np.ndarray  # From the captions to their spoken forms, at right angles to nonsense.
    probe: np.ndarray  # With `bias`, it gives about 1 for a spoken sentence, and 0 for any other text.
    bias: np.ndarray

    @classmethod
    def fit(cls, encode: Callable[[Sequence[str]], np.ndarray]) -> "Scale":
        """From a function that gives the (sentences, width) vectors of the bank's parts."""
        parts = NONSENSE, ORDINARY, NOUNS, [*SPOKEN.values()], [*SPOKEN]
        nonsense, ordinary, _, captions, spoken = bank = [unit(encode(x)) for x in parts]
        direction, phrasing = unit(nonsense.mean(0)), (spoken - captions).mean(0)
        floor = np.asarray(np.mean([(x @ direction).mean() for x in (nonsense, ordinary)]))
        content = np.asarray(np.median([np.linalg.norm(_beyond(x, direction, floor)) for x in ordinary]))
        probe = _ridge(np.concatenate(bank), np.concatenate([np.full(len(x), float(x is spoken)) for x in bank]))
        return cls(direction, floor, content, phrasing - phrasing @ direction * direction, *probe)

    @classmethod
    def of(cls, encoder: Encoder, cache: VideoCache) -> "Scale":
        """The bank is encoded once for each encoder."""
        path = cache.folder / f"scale-{short_hash((NONSENSE, ORDINARY, NOUNS, SPOKEN, _RIDGE))}.safetensors"
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError):
            scale = cls.fit(lambda sentences: encoder.sentences(sentences, quiet=True).numpy())
            cache.save(path, save(scale._asdict()))
            return scale

    def sentence(self, text: str, vector: np.ndarray) -> Query:
        """A clip's score is the share of the sentence's content that it has, so more detail asks for more."""
        beyond = _beyond(vector, self.nonsense, self.floor)
        content = float(np.linalg.norm(beyond)) / max(float(self.content), 1e-8)
        gain = min(content / _LEAST, 1) / np.clip(content, _LEAST, _MOST) ** 2
        spoken = float(np.interp(unit(vector) @ self.probe + self.bias, _SPOKEN, (0, 1)))
        direction = (beyond - spoken * _PHRASING * self.phrasing) * gain / _CLEAR_MARGIN
        return Query(text, vector, direction.astype(np.float32), -spoken * _SPOKEN_OFFSET)


def _ridge(rows: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the bias of a ridge regression."""
    centred = rows - rows.mean(0)
    weights = np.linalg.solve(centred @ centred.T + _RIDGE * np.eye(len(rows)), targets - targets.mean()) @ centred
    return weights, np.asarray(targets.mean() - rows.mean(0) @ weights)


def _beyond(vector: np.ndarray, nonsense: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.asarray(unit(vector) - np.maximum(unit(vector) @ nonsense, floor) * nonsense)


def image_query(name: str, vector: np.ndarray) -> Query:
    """The picture itself scores 1, and another scene of its kind about 0."""
    spread = 1 - _OTHER_SCENES
    return Query(name, vector, unit(vector) / spread, -_OTHER_SCENES / spread, is_image=True)


def unit(array: np.ndarray) -> np.ndarray:
    """`vectors.unit` for NumPy's arrays."""
    return vectors.unit(torch.from_numpy(array)).numpy()
