"""Scores that mean the same for every query and video.

A raw cosine does not. Text that says nothing is fairly close to every picture, so gibberish can beat a true match. A
personal phrasing, as in "my sister at her wedding", is close to every home video. Each has a direction of its own in
the encoder's space, and a sentence is scored by what it has beyond them.
"""

from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from torch import Tensor

from vmr_zoo import vectors
from vmr_zoo.video.cache import VideoCache, short_hash
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.search.bank import NONSENSE, ORDINARY, SPOKEN

WEAK = 0.5
"""A match that scores less is marked as weak. Nonsense scores about 0, and a clear match about 1."""

_CLEAR_MARGIN = 0.083  # Of cosine over nonsense, for a sentence that has as much content as an ordinary one.
_LEAST_CONTENT = 0.85  # Of an ordinary sentence's. Less is not scaled up, as it may be noise.
# Places on the line from the bank's captions, at 0, to their spoken forms, at 1. Nouns alone lie at about 0.6.
_SPOKEN_FROM, _SPOKEN_BY, _PLAIN = 0.6, 0.85, -0.3
_OTHER_SCENES = 0.7  # Their cosine with a picture. Two pictures are always far closer than a picture and a sentence.
_BLOCK = 256  # Clips that stay in the CPU's cache once they are in float32.


class Query(NamedTuple):
    """A clip's score is the inner product of its unit vector with `direction`, plus `offset`."""

    text: str  # The sentence, or the image's name.
    vector: np.ndarray  # As the encoder gave it.
    direction: np.ndarray
    offset: float = 0.0
    is_image: bool = False

    def scores(self, clips: np.ndarray | Tensor) -> np.ndarray:
        """(clips, width) features to (clips,)."""
        direction, blocks = torch.from_numpy(self.direction), (x.float() for x in torch.as_tensor(clips).split(_BLOCK))
        return torch.cat([x @ direction * vectors.inverse_norm(x)[:, 0] for x in blocks]).numpy() + self.offset


class Scale(NamedTuple):
    nonsense: np.ndarray  # The mean direction of text that says nothing.
    floor: np.ndarray  # The least of it that is taken off, or else a long sentence would gain on a short one.
    content: np.ndarray  # The length of what an ordinary sentence has beyond that.
    caption: np.ndarray  # The mean caption.
    phrasing: np.ndarray  # From there to the mean of their spoken forms, at right angles to nonsense.

    @classmethod
    def fit(cls, nonsense: np.ndarray, ordinary: np.ndarray, spoken: np.ndarray, captions: np.ndarray) -> "Scale":
        """From the (sentences, width) vectors of the bank's parts."""
        direction, caption = unit(unit(nonsense).mean(0)), unit(captions).mean(0)
        floor = np.asarray(np.mean([(unit(x) @ direction).mean() for x in (nonsense, ordinary)]))
        content = np.asarray(np.median([np.linalg.norm(_beyond(x, direction, floor)) for x in ordinary]))
        phrasing = unit(spoken).mean(0) - caption
        return cls(direction, floor, content, caption, phrasing - phrasing @ direction * direction)

    @classmethod
    def of(cls, encoder: Encoder, cache: VideoCache) -> "Scale":
        """The bank is encoded once for each encoder."""
        bank = NONSENSE, ORDINARY, [*SPOKEN], [*SPOKEN.values()]
        path = cache.folder / f"scale-{short_hash((bank, cls._fields))}.safetensors"
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError):
            scale = cls.fit(*(encoder.sentences(x).numpy() for x in bank))
            cache.save(path, save(scale._asdict()))
            return scale

    def sentence(self, text: str, vector: np.ndarray) -> Query:
        """A sentence with much detail has higher products with every clip, so each is scaled to one length."""
        beyond = _beyond(vector, self.nonsense, self.floor)
        place = (beyond - self.caption) @ self.phrasing / max(self.phrasing @ self.phrasing, 1e-8)
        is_spoken = np.clip((place - _SPOKEN_FROM) / (_SPOKEN_BY - _SPOKEN_FROM), 0, 1)
        plain = beyond - is_spoken * (place - _PLAIN) * self.phrasing
        content = max(np.linalg.norm(beyond) / max(self.content, 1e-8), _LEAST_CONTENT)
        return Query(text, vector, (plain / content / _CLEAR_MARGIN).astype(np.float32))


def _beyond(vector: np.ndarray, nonsense: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.asarray(unit(vector) - np.maximum(unit(vector) @ nonsense, floor) * nonsense)


def image_query(name: str, vector: np.ndarray) -> Query:
    """The picture itself scores 1, and another scene of its kind about 0."""
    spread = 1 - _OTHER_SCENES
    return Query(name, vector, unit(vector) / spread, -_OTHER_SCENES / spread, is_image=True)


def unit(array: np.ndarray) -> np.ndarray:
    """`vectors.unit` for NumPy's arrays."""
    return vectors.unit(torch.from_numpy(array)).numpy()
