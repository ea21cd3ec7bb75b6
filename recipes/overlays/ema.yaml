# Validate and save an exponential moving average (EMA) of the weights.
# It covers about the last tenth of the steps so far, and at most 1 / (1 - decay) of them.
# To change that, follow this overlay with --trainer.callbacks.decay 0.9999.
trainer:
  callbacks+:
    - class_path: vmr_zoo.training.callbacks.averaging.EMA
