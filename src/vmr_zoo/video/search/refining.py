"""A trained model's answers, around the moments that a search without it finds."""

import math
from collections.abc import Sequence

import numpy as np

from vmr_zoo.models import MomentModel
from vmr_zoo.models.shared_space import SharedSpaceModel
from vmr_zoo.types import Moment
from vmr_zoo.video.cache import VideoFeatures
from vmr_zoo.video.encoder import Encoder
from vmr_zoo.video.search.ranking import Reranker
from vmr_zoo.video.search.scores import Query

_WHOLE = 10  # A video is read whole up to so many times the length of the longest in training.
_SHORTLIST = 20  # For a model whose scores compare across videos. Any other gets only as many moments as are wanted.


class Refiner:
    """Puts queries to a model that `suitability` has passed."""

    def __init__(self, model: MomentModel) -> None:
        self.model, self.trained = model, model.preprocessing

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
