"""UniVTG and VMS as LightningModules. They differ in their encoder alone."""

from dataclasses import replace
from typing import Any

from torch import nn

from vmr_zoo.components import CIO, InputEmbedding, TransformerLayer
from vmr_zoo.errors import require, require_positive
from vmr_zoo.models import names
from vmr_zoo.models.base import MomentModel
from vmr_zoo.models.optimizers import ScheduledAdamW
from vmr_zoo.models.univtg.losses import UniVTGLoss
from vmr_zoo.models.univtg.network import PublishedNetwork, UnifiedNetwork, UniVTGOutput
from vmr_zoo.parts import Part, build, part
from vmr_zoo.postprocessing.ranking import NMS, PostProcessor, clip_candidates
from vmr_zoo.settings import ShortNames, changed
from vmr_zoo.types import Batch, Prediction

LAYER = part(TransformerLayer, expand=1)
OPTIMIZER = part(ScheduledAdamW, lr=1e-4)
SHORT_NAMES: ShortNames = {
    **names.INPUT_NAMES,
    **names.CLIP_LOSS_NAMES,
    "temperature": names.temperature,
    **names.POSTPROCESSOR_NAMES,
    **names.OPTIMIZER_NAMES,
}


class UniVTG(MomentModel):
    """UniVTG (Lin et al., 2023): Transformer layers over the words and the clips, then convolutional heads.

    The arguments that are not listed here mean what they do in `DRNet`.

    Args:
        layers: The encoder's depth.
        network: `PublishedNetwork` is the authors' own, which a converted checkpoint has. It has its own layers and
            inputs.
        denoiser: `NoiseMask` puts DRNet's noise mask in front, as in Table 4 of its paper.
    """

    short_names = SHORT_NAMES

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 1024,
        *,
        layers: int = 4,
        input_dropout: float = 0.5,
        dropout: float = 0.1,
        layer: Part = LAYER,
        inputs: Part = InputEmbedding,
        network: Part = UnifiedNetwork,
        denoiser: Part | None = None,
        loss: Part = UniVTGLoss,
        postprocessor: Part = NMS,
        optimizer: Part = OPTIMIZER,
        **short_names: Any,
    ) -> None:
        super().__init__(video_dim, text_dim)
        settings = self.save_settings()
        require_positive(video_dim=video_dim, hidden_dim=hidden_dim, layers=layers)
        shared = {name: settings[name] for name in ("layer", "inputs", "input_dropout", "dropout")}
        sizes = {"video_dim": video_dim, "text_dim": text_dim, "dim": hidden_dim, "layers": layers}
        self.network = build(settings.network, nn.Module, shared, **sizes)
        self.loss = build(settings.loss, dim=hidden_dim)
        self.postprocessor = build(settings.postprocessor, PostProcessor)
        self.put_in_front(settings.denoiser)
        require(
            not isinstance(self.network, PublishedNetwork)
            or not changed(type(self), settings, ["layer", "inputs.centre_video", "inputs.similarity_input"]),
            "PublishedNetwork has its own layers and inputs. Leave out layer, centre_video and similarity_input.",
        )

    def predict_from(self, output: UniVTGOutput, batch: Batch) -> Prediction:
        candidates = clip_candidates(batch, output.foreground_logits, output.relative_spans)
        return replace(self.postprocessor(candidates, batch.duration), saliency=self.network.saliency(output))


class VMS(UniVTG):
    """The Video Mamba Suite's model (Chen et al., 2024): UniVTG with six bidirectional Mamba layers as its encoder."""

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 1024,
        *,
        layers: int = 6,
        layer: Part = CIO,
        **kwargs: Any,
    ) -> None:
        super().__init__(video_dim, text_dim, hidden_dim, layers=layers, layer=layer, **kwargs)
