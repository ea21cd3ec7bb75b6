"""CG-DETR as a LightningModule."""

from typing import Any

from vmr_zoo.models.detr.base import SHORT_NAMES, DETRModel
from vmr_zoo.models.detr.cg_losses import CGDETRLoss
from vmr_zoo.models.detr.cg_network import CGNetwork
from vmr_zoo.parts import Part
from vmr_zoo.settings import under


class CGDETR(DETRModel):
    """CG-DETR (Moon et al., 2023), which calibrates how much of the sentence each clip takes in."""

    short_names = {  # noqa: RUF012
        **SHORT_NAMES,
        **under("network", "cross_layers", "dummy_layers", "dummies", "prompts", "chosen_prompts"),
        **under("loss", "moment_layers", "sentence_layers", "negative_weight", "attention_weight"),
        **under("loss", "alignment_weight", "distillation_weight", "orthogonality_weight"),
    }
    blocks = {"activation": "prelu", "drop_path": True}  # noqa: RUF012

    def __init__(
        self,
        video_dim: int,
        text_dim: int = 0,
        hidden_dim: int = 256,
        *,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        network: Part = CGNetwork,
        loss: Part = CGDETRLoss,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            video_dim,
            text_dim,
            hidden_dim,
            encoder_layers=encoder_layers,
            decoder_layers=decoder_layers,
            network=network,
            loss=loss,
            **kwargs,
        )
