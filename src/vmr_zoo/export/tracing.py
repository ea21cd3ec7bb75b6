"""Tracing a model with torch.export, on a made-up query that fits it."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from vmr_zoo.components import Mamba
from vmr_zoo.export.retrieval import Retrieval
from vmr_zoo.internals import tracing_any_length
from vmr_zoo.models import MomentModel
from vmr_zoo.tokens import tokenize, word_keys

_CLIP_SECONDS = 1.9  # For a model that spreads its clips evenly over any duration.

LENGTHS = {"video": "clips", "text": "tokens", "words": "words"}
"""The inputs whose first axis has any length, and its name."""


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
    known = [word for x in model.word_embeddings.values() for word in x.vocabulary if tokenize(word) == [word]]
    sentence = " ".join(rng.choice(known, words)) if known else "word " * words * bool(model.word_embeddings)
    streams, shared = prepared.stream_dims, prepared.shared_stream
    width = streams[shared] if streams and shared is not None else model.video_dim
    duration = (clips - rng.uniform(0, 0.5)) * (prepared.clip_seconds or _CLIP_SECONDS)
    return Probe(
        video=video if model.video_dim else None,
        text=features(tokens, model.text_dim) if model.text_dim else sentence,
        duration=duration if prepared.clip_seconds else min(duration, 0.99 * model.whole_up_to),
        sentence=sentence,
        sentence_vector=features(width) if prepared.pooled_sentence and model.text_dim else None,
    )


def to_program(model: MomentModel) -> ExportedProgram:
    """The model's `retrieve()` for any number of clips and words, as a program of `torch.export`.

    It takes the inputs of `to_onnx`'s graph as keyword tensors, with `words` as `vmr_zoo.tokens.word_keys` gives them.
    """
    module, inputs = traceable(model)
    with torch.no_grad(), tracing_any_length():
        return torch.export.export(module, (), inputs, dynamic_shapes=dynamic_shapes(inputs))


def traceable(model: MomentModel) -> tuple[Retrieval, dict[str, Tensor]]:
    """A copy of the model, on the CPU and in evaluation mode, with inputs to trace it on."""
    model = deepcopy(model).cpu().eval()
    for module in model.modules():
        if isinstance(module, Mamba):
            module.backend = "auto"  # The back ends in plain PyTorch would unroll for one length.
    example = probe(model, clips=37, tokens=7, words=5)
    model.retrieve(**example._asdict())  # It says what is wrong with a model that cannot answer.
    arrays = example.inputs
    inputs = {x: word_keys([example.sentence])[0] if x == "words" else torch.from_numpy(arrays[x]) for x in arrays}
    return Retrieval(model).eval(), inputs


def dynamic_shapes(inputs: dict[str, Tensor]) -> dict[str, Any]:
    return {name: {0: Dim.DYNAMIC} if name in LENGTHS else None for name in inputs}
