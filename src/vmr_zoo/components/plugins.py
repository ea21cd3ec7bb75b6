"""Parts that complete their own settings, and may take their weights from another model."""

from typing import Any

from torch import Tensor, nn

from vmr_zoo.components.denoiser import Denoised
from vmr_zoo.types import Batch


class Plugin(nn.Module):
    """The hook through which runs and reports handle such a part, in any model.

    The model keeps `{"class_path": ..., "init_args": plugin.settings}` among its hyperparameters, and a run records
    that. Weights that the plug-in took from `checkpoint` win over those of `--init_from`, and must equal those of
    `--ckpt_path`.

    Attributes:
        settings: The arguments that build it again with no other file.
        checkpoint: Its argument of that name: the model whose weights it was told to take, if any.
        pseudo_labels: Whether that model has learned from pseudo-labels.
    """

    completes_itself = True  # So its defaults are not written out before it is built.
    settings: dict[str, Any]
    checkpoint: str | None = None
    pseudo_labels = False

    @classmethod
    def restored(cls, chosen: dict[str, Any], saved: dict[str, Any], fine_tuning: bool) -> dict[str, Any]:
        """Its arguments in a run that starts from the `saved` ones, where the user has `chosen` some."""
        return chosen if chosen.get("checkpoint") else saved | chosen


class DenoiserPlugin(Plugin):
    """Masks a network's clips. It is built from `video_dim`, `text_dim` and the network's settings as `defaults`."""

    def forward(self, batch: Batch) -> Denoised:
        raise NotImplementedError

    def losses(self, batch: Batch, denoised: Denoised) -> dict[str, Tensor]:
        return {}
