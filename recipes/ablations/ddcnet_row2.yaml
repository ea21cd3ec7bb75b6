# DDCNet's Table 3, row 2: reconstruction and the intra-video loss.
model:
  init_args:
    proposals: 1
    inter_weight: 0.0
    denoise_weight: 0.0
    diversity_weight: 0.0
