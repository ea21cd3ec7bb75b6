"""Scores in percent, equal to those of the official QVHighlights evaluator."""

from vmr_zoo.metrics.evaluator import evaluate
from vmr_zoo.metrics.highlights import HighlightMAP, HitAtOne
from vmr_zoo.metrics.moments import MeanIoU, MomentMAP, RecallAtIoU

__all__ = ["HighlightMAP", "HitAtOne", "MeanIoU", "MomentMAP", "RecallAtIoU", "evaluate"]
