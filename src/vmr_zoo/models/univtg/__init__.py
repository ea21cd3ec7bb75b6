"""UniVTG, "Towards Unified Video-Language Temporal Grounding", and its Mamba twin from the Video Mamba Suite."""

from vmr_zoo.models.univtg.losses import UniVTGLoss
from vmr_zoo.models.univtg.module import VMS, UniVTG
from vmr_zoo.models.univtg.network import PublishedNetwork, UnifiedNetwork, UniVTGOutput

__all__ = ["VMS", "PublishedNetwork", "UniVTG", "UniVTGLoss", "UniVTGOutput", "UnifiedNetwork"]
