# DDCNet's Table 5: row 5 of Table 3 with one update for all losses.
model:
  init_args:
    proposals: 1
    diversity_weight: 0.0
    alternate: false
