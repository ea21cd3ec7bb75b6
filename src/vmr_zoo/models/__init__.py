"""The zoo: a folder per model, on one base class."""

from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.drnet import DRNet
from vmr_zoo.models.loading import load

__all__ = ["DRNet", "MomentModel", "load"]
