# DRNet's Table 3, A3: no decoder layers.
model:
  init_args:
    decoder_layers: 0
