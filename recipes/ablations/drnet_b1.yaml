# DRNet's Table 3, B1: no cross-attention.
model:
  init_args:
    cross_attention: false
