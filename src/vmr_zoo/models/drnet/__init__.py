"""DRNet: Liu et al., "Denoise-then-Retrieve: Text-Conditioned Video Denoising for Video Moment Retrieval"."""

from vmr_zoo.models.drnet.clip.losses import DRNetCLIPLoss
from vmr_zoo.models.drnet.clip.module import DRNetCLIP
from vmr_zoo.models.drnet.losses import DRNetLoss
from vmr_zoo.models.drnet.module import DRNet
from vmr_zoo.models.drnet.network import DenseHead, DRNetOutput, HeadOutput
from vmr_zoo.models.drnet.noise_mask import NoiseMask
from vmr_zoo.models.drnet.temporal_map import TemporalMapHead

__all__ = [
    "DRNet",
    "DRNetCLIP",
    "DRNetCLIPLoss",
    "DRNetLoss",
    "DRNetOutput",
    "DenseHead",
    "HeadOutput",
    "NoiseMask",
    "TemporalMapHead",
]
