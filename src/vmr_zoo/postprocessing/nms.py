"""Non-maximum suppression."""

from vmr_zoo.postprocessing.base import Candidates, PostProcessor
from vmr_zoo.spans import nms_indices, select
from vmr_zoo.types import Prediction


class NMS(PostProcessor):
    """Drops a span if its IoU with a better one is above `threshold`. At 1 it only sorts."""

    def __init__(self, threshold: float = 0.7, top_k: int | None = 10, round_to: float | None = None) -> None:
        super().__init__(top_k, round_to)
        self.threshold = threshold

    def rank(self, candidates: Candidates, top_k: int) -> Prediction:
        spans, logits, scores = candidates
        kept, found = nms_indices(spans, logits, ~logits.isneginf(), self.threshold, top_k)
        return Prediction(select(spans, kept), scores.gather(1, kept), found)
