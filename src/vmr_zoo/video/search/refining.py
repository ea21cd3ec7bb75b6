"""A trained model's answers, around the moments that a search without it finds."""

import logging
import math
from collections.abc import Sequence
from os import PathLike

import numpy as np

from vmr_zoo.errors import require
from vmr_zoo.models import MomentModel, load
from vmr_zoo.models.shared_space import SharedSpaceModel
from vmr_zoo.types import Moment
from vmr_zoo.video.cache import VideoFeatures
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.search.ranking import Reranker
from vmr_zoo.video.search.scores import Query

_WHOLE = 10  # A video is read whole up to so many times the length of the longest in training.
_SHORTLIST = 20  # For a model whose scores compare across videos. Any other gets only as many moments as are wanted.

log = logging.getLogger(__name__)


class Refiner:
    """Holds a model to the encoder and the clip length that it was trained with."""

    def __init__(
        self, model: MomentModel | str | PathLike[str], has_encoder: bool, clip_seconds: float | None, strict: bool
    ) -> None:
        self.model = model if isinstance(model, MomentModel) else load(model, strict=strict)
        self.trained = trained = self.model.preprocessing
        _check_streams(self.model)
        require(
            not self.model.needs_checkpoint or bool(trained.encoder or has_encoder),
            "The model was not trained on a folder from `vmr-zoo extract`, so its encoder is unknown. "
            "If its features are those of a CLIP- or SigLIP-family model, name that with --encoder.",
        )
        require(
            None in (clip_seconds, trained.clip_seconds) or clip_seconds == trained.clip_seconds,
            f"The model was trained on clips of {trained.clip_seconds} s, not {clip_seconds} s.",
        )

    def check_encoder(self, encoder: Encoder) -> None:
        trained = self.trained
        require(
            trained.fingerprint in (None, encoder.fingerprint),
            f"The model was trained with the encoder {trained.encoder}, and {encoder.name} has other weights "
            "or preprocessing.",
        )
        if trained.encoder not in (None, encoder.name) and not trained.fingerprint:
            log.warning(f"The model needs the features of {trained.encoder}. {encoder.name} is taken for a copy.")

    def reranker(self, query: Query, encoder: Encoder, clip_seconds: float) -> Reranker:
        model = self.model
        words = encoder.tokens([query.text])[0].numpy() if self.trained.token_features else query.vector[None]
        model.check_widths(len(query.vector), words.shape[1])
        model.check_words(query.text)
        text = words if model.text_dim else query.text

        def answer(video: VideoFeatures, candidates: Sequence[Moment]) -> list[Moment]:
            found: dict[tuple[float, float], Moment] = {}
            for first, stop in _regions(candidates, len(video.features), clip_seconds, model.longest_video):
                offset = first * clip_seconds
                until = video.duration if stop == len(video.features) else stop * clip_seconds
                for x in model.retrieve(video.features[first:stop], text, until - offset, query.text, "windows"):
                    span = round(offset + x.start, 4), round(offset + x.end, 4)
                    found.setdefault(span, Moment(*span, x.score))  # Several of a DETR's queries may round to one span.
            return [*found.values()]

        return Reranker(answer, _SHORTLIST if isinstance(model, SharedSpaceModel) else 0)


def _regions(candidates: Sequence[Moment], clips: int, clip_seconds: float, longest: float | None) -> list[list[int]]:
    """The [first, stop] of each run of clips that lie within a training video's length of some candidate."""
    if not longest or clips * clip_seconds <= _WHOLE * longest:
        return [[0, clips]]
    is_near = np.zeros(clips, bool)
    for start, end, _ in candidates:
        is_near[max(int((start - longest) / clip_seconds), 0) : math.ceil((end + longest) / clip_seconds)] = True
    return np.flatnonzero(np.diff(is_near, prepend=False, append=False)).reshape(-1, 2).tolist()


def _check_streams(model: MomentModel) -> None:
    """Refuse a model that reads more than one encoder's view of single frames."""
    if trained := model.trained_on:
        names = [str(x.name) for x in trained.video]
        require(
            len(names) < 2 and (names == ["clip"] or not trained.is_converted),
            f"The model reads {' and '.join(names)} features, and search can make only those of a CLIP- or "
            "SigLIP-family encoder. Use a model that was trained on CLIP features alone.",
        )
