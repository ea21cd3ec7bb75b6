# DRNet's Table 5: 2 layers in the decoder.
model:
  init_args:
    decoder_layers: 2
