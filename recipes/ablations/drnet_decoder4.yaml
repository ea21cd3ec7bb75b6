# DRNet's Table 5: 4 layers in the decoder.
model:
  init_args:
    decoder_layers: 4
