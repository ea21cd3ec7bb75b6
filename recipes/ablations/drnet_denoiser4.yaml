# DRNet's Table 5: 4 layers in the denoiser.
model:
  init_args:
    denoiser_layers: 4
