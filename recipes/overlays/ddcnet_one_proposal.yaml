# The paper's plain DDCNet: K = 1.
model:
  init_args:
    proposals: 1
