from dataclasses import replace

from my_model import Pointer

from vmr_zoo.models import NoiseMask


class DenoisedPointer(Pointer):
    def __init__(self, video_dim: int, text_dim: int, mask: dict | None = None, **options):
        super().__init__(video_dim, **options)
        self.text_dim = text_dim
        settings = mask or {"hidden_dim": 32, "denoiser_layers": 1}
        self.mask = NoiseMask(video_dim, text_dim, **settings)
        self.hparams["mask"] = self.mask.settings  # A checkpoint then needs no other file.

    def forward(self, batch):
        return super().forward(replace(batch, video=batch.video * self.mask(batch).gate))

    def losses(self, batch):
        denoised = self.mask(batch)
        losses = super().losses(replace(batch, video=batch.video * denoised.gate))
        return losses | self.mask.losses(batch, denoised)
