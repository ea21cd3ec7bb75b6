# Log to Weights & Biases, beside metrics.csv. docs/experiments.md lists what is logged.
wandb:
  project: vmr-zoo
  offline: false
  checkpoint: false
