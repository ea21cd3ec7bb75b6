# DDCNet's Table 4: row 5 of Table 3 without eq. 10.
model:
  init_args:
    proposals: 1
    diversity_weight: 0.0
    inter_negative: false
