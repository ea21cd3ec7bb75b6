# DDCNet's Table 3, row 5: the plain DDCNet, with one proposal. Row 6 is full.yaml.
model:
  init_args:
    proposals: 1
    diversity_weight: 0.0
