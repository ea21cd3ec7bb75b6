# UniVTG for a laptop CPU and any data folder, with drnet_small's inputs and losses. docs/results.md has its scores.
format_version: 2
recipe: univtg_small
monitor: val/mAP
model:
  class_path: vmr_zoo.UniVTG
  init_args:
    hidden_dim: 64
    layers: 2
    input_dropout: 0.2
    inputs:
      centre_video: true
      similarity_input: true
    loss:
      boundary_iou_weight: 3.0
      background_weight: 0.5
      intra_weight: 1.0
      inter_weight: 0.5
    optimizer:
      lr: 1.5e-3
      weight_decay: 0.05
      schedule: cosine
      warmup_steps: 40
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
    max_clips: 256
trainer:
  default_root_dir: runs/univtg_small
  max_epochs: 10
  gradient_clip_val: 1.0
  log_every_n_steps: 10
