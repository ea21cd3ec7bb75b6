"""UniVTG, "Towards Unified Video-Language Temporal Grounding", and its Mamba twin from the Video Mamba Suite."""

from vmr_zoo.models.univtg.module import VMS, UniVTG

__all__ = ["VMS", "UniVTG"]
