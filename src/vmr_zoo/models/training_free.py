"""The base of models that take no gradient steps."""

import torch
from torch import Tensor

from vmr_zoo.models.base import MomentModel
from vmr_zoo.types import Batch


class TrainingFreeModel(MomentModel):
    """It is scored without a checkpoint. `fit` runs all the same, and writes one."""

    needs_checkpoint = False

    def __init__(self, video_dim: int = 0, text_dim: int = 0) -> None:
        super().__init__(video_dim, text_dim)
        self.automatic_optimization = False
        self.idle = torch.nn.Parameter(torch.zeros(1))  # An optimiser, and DDP, refuse a model with no parameter.

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {}

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        """Lightning saves no checkpoint before a step has been taken, so take one on nothing."""
        self.manual_backward(0 * self.idle.sum())  # Under 16-mixed, the scaler refuses a step with no gradient.
        self.optimizers().step()  # type: ignore[union-attr]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.idle])
