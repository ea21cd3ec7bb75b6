# CPL for a laptop CPU and any data folder. It trains without timestamps. docs/cpl.md has its scores.
format_version: 2
recipe: cpl_small
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.CPL
  init_args:
    hidden_dim: 64
    layers: 1
    frames: 100
    inputs:
      vocabulary_size: 1111
    optimizer:
      lr: 2.0e-3
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 32
    max_clips: 200
trainer:
  default_root_dir: runs/cpl_small
  max_epochs: 9
  gradient_clip_val: 10.0
  log_every_n_steps: 10
