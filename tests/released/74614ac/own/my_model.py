import torch
from torch import nn

from vmr_zoo.components import CIO, WordEmbedding
from vmr_zoo.models import MomentModel, adamw
from vmr_zoo.types import Prediction


class Pointer(MomentModel):
    def __init__(self, video_dim: int, dim: int = 64, lr: float = 3e-3):
        super().__init__(video_dim)
        self.save_hyperparameters()
        self.words = WordEmbedding(size=2000, dim=dim)
        self.video = nn.Sequential(nn.LayerNorm(video_dim), nn.Linear(video_dim, dim))
        self.context = CIO(dim)
        self.head = nn.Linear(dim, 2)

    def logits(self, batch):
        """(batch, clips, 2): for each clip, as the moment's first and as its last."""
        words = self.words.read(batch)
        sentence = (words.vectors * words.mask[..., None]).sum(1, keepdim=True)
        clips = self.context(self.video(batch.video) * sentence, batch.video_mask)
        padding = ~batch.video_mask[..., None]
        return self.head(clips).float().masked_fill(padding, -torch.inf)

    def forward(self, batch):
        first, last = self.logits(batch).softmax(1).unbind(-1)
        temporal_map = (first[:, :, None] * last[:, None]).triu()
        scores, best = temporal_map.flatten(1).max(1, keepdim=True)
        starts, ends = batch.clip_spans.unbind(-1)
        clips = first.shape[1]
        spans = [starts.gather(1, best // clips), ends.gather(1, best % clips)]
        return Prediction(torch.stack(spans, dim=-1), scores, mask=scores > 0)

    def losses(self, batch):
        # The targets are the clips nearest to the first window's start and end.
        distances = (batch.clip_spans - batch.windows[:, :1]).abs()
        padding = ~batch.video_mask[..., None]
        targets = distances.masked_fill(padding, torch.inf).argmin(1)
        return {"ends": nn.functional.cross_entropy(self.logits(batch), targets)}

    def configure_optimizers(self):
        return adamw(self, self.hparams.lr)
