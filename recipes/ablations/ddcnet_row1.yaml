# DDCNet's Table 3, row 1: reconstruction alone.
# With no loss of its own, the generator can learn only from joint updates.
model:
  init_args:
    proposals: 1
    intra_weight: 0.0
    inter_weight: 0.0
    denoise_weight: 0.0
    diversity_weight: 0.0
    alternate: false
