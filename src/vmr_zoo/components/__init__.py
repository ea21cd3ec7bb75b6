"""Plain `nn.Module`s that models are built from.

Sequences are (batch, time, channels), with a (batch, time) mask that is True where they are real.
"""

from vmr_zoo.components.decoders import AnchorDecoder, QueryDecoder, SpanSet
from vmr_zoo.components.denoiser import TextConditionedDenoiser
from vmr_zoo.components.encoder import TransformerLayer
from vmr_zoo.components.gaussian import GaussianMaskGenerator, Proposals
from vmr_zoo.components.inputs import InputEmbedding
from vmr_zoo.components.mamba import CIO, Mamba
from vmr_zoo.components.plugins import DenoiserPlugin, Plugin
from vmr_zoo.components.post_norm import BlockShape
from vmr_zoo.components.projection import InputProjection, SinePositions
from vmr_zoo.components.words import WordEmbedding

__all__ = [
    "CIO",
    "AnchorDecoder",
    "BlockShape",
    "DenoiserPlugin",
    "GaussianMaskGenerator",
    "InputEmbedding",
    "InputProjection",
    "Mamba",
    "Plugin",
    "Proposals",
    "QueryDecoder",
    "SinePositions",
    "SpanSet",
    "TextConditionedDenoiser",
    "TransformerLayer",
    "WordEmbedding",
]
