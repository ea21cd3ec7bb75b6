# DRNet's Table 3, B3: no global tokens.
model:
  init_args:
    global_tokens: 0
