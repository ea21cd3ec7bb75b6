"""Scores in percent, equal to those of the official QVHighlights evaluator."""

from vmr_zoo.metrics.corpus import CorpusRecallAtIoU, VideoRecall
from vmr_zoo.metrics.evaluator import Evaluator
from vmr_zoo.metrics.highlights import HighlightMAP, HitAtOne
from vmr_zoo.metrics.moments import MeanIoU, MomentMAP, RecallAtIoU
from vmr_zoo.metrics.rejection import PresenceAUROC, RejectionAccuracy
from vmr_zoo.metrics.scoring import evaluate
from vmr_zoo.metrics.sets import SetIoU, SetPrecision, SetRecall

__all__ = [
    "CorpusRecallAtIoU",
    "Evaluator",
    "HighlightMAP",
    "HitAtOne",
    "MeanIoU",
    "MomentMAP",
    "PresenceAUROC",
    "RecallAtIoU",
    "RejectionAccuracy",
    "SetIoU",
    "SetPrecision",
    "SetRecall",
    "VideoRecall",
    "evaluate",
]
