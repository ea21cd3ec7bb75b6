# DRNet's Table 5: 2 layers in the denoiser.
model:
  init_args:
    denoiser_layers: 2
