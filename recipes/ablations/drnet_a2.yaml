# DRNet's Table 3, A2: no text-reconstruction feedback.
model:
  init_args:
    feedback_layers: 0
