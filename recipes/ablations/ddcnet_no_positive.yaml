# DDCNet's Table 4: row 5 of Table 3 without eqs. 11 and 12.
model:
  init_args:
    proposals: 1
    diversity_weight: 0.0
    inter_positive: false
