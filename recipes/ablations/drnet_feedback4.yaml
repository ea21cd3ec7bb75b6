# DRNet's Table 5: 4 layers in the feedback.
model:
  init_args:
    feedback_layers: 4
