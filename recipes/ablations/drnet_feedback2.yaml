# DRNet's Table 5: 2 layers in the feedback.
model:
  init_args:
    feedback_layers: 2
