# DRNet's Table 3, A1: no text-conditioned denoising.
model:
  init_args:
    denoiser_layers: 0
