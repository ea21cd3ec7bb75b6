"""Made-up queries that fit a model, to trace it with and to check its graph on."""

from typing import NamedTuple

import numpy as np

from vmr_zoo.models import MomentModel
from vmr_zoo.tokens import tokenize

_CLIP_SECONDS = 1.9  # For a model that spreads its clips evenly over any duration.


class Probe(NamedTuple):
    """The arguments of `retrieve()`."""

    video: np.ndarray | None
    text: np.ndarray | str
    duration: float
    sentence: str
    sentence_vector: np.ndarray | None

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """The same as a graph takes them."""
        inputs = {
            "video": self.video,
            "text": None if isinstance(self.text, str) else self.text,
            "sentence_vector": self.sentence_vector,
            "words": np.array(tokenize(self.sentence)) if self.sentence else None,
            "duration": np.array(self.duration),
        }
        return {name: x for name, x in inputs.items() if x is not None}


def probe(model: MomentModel, clips: int, tokens: int, words: int, seed: int = 0) -> Probe:
    """Random features, in scenes of a few clips, with random words of the model's vocabulary.

    Args:
        tokens: The rows of the text features.
        words: Those of the sentence.
    """
    rng, prepared = np.random.default_rng([seed, clips]), model.preprocessing

    def features(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    scenes = (rng.random(clips) < 0.2).cumsum()
    video = features(clips + 1, model.video_dim)[scenes] + features(clips, model.video_dim) / 2
    known = [word for x in model.word_embeddings.values() for word in x.vocabulary]
    sentence = " ".join(rng.choice(known, words)) if known else "word " * words * bool(model.word_embeddings)
    streams, shared = prepared.stream_dims, prepared.shared_stream
    width = streams[shared] if streams and shared is not None else model.video_dim
    return Probe(
        video=video if model.video_dim else None,
        text=features(tokens, model.text_dim) if model.text_dim else sentence,
        duration=(clips - rng.uniform(0, 0.5)) * (prepared.clip_seconds or _CLIP_SECONDS),
        sentence=sentence,
        sentence_vector=features(width) if prepared.pooled_sentence and model.text_dim else None,
    )
