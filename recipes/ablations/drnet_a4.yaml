# DRNet's Table 3, A4: neither feedback nor decoder layers.
model:
  init_args:
    feedback_layers: 0
    decoder_layers: 0
