# The paper's plain DDCNet: K = 1, and no diversity loss.
model:
  init_args:
    proposals: 1
    diversity_weight: 0.0
