"""The zoo: a folder per model, on one base class."""

from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.blind import FixedSpan, QueryOnly
from vmr_zoo.models.ddcnet import DDCNet
from vmr_zoo.models.drnet import DRNet
from vmr_zoo.models.loading import load
from vmr_zoo.models.optimisation import adamw
from vmr_zoo.models.similarity import Similarity

__all__ = ["DDCNet", "DRNet", "FixedSpan", "MomentModel", "QueryOnly", "Similarity", "adamw", "load"]
