# DDCNet's Table 3, row 3: reconstruction, and the intra- and inter-video losses.
model:
  init_args:
    proposals: 1
    denoise_weight: 0.0
    diversity_weight: 0.0
