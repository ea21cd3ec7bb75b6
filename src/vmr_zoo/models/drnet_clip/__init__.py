"""DRNetCLIP: the zoo's own model for features that share a space, on DRNet's layers."""

from vmr_zoo.models.drnet_clip.losses import DRNetCLIPLoss
from vmr_zoo.models.drnet_clip.module import DRNetCLIP

__all__ = ["DRNetCLIP", "DRNetCLIPLoss"]
