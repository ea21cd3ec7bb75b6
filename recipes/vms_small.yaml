# VMS for a laptop CPU and any data folder, with drnet_small's inputs and losses. docs/results.md has its scores.
format_version: 2
recipe: vms_small
monitor: val/mAP
model:
  class_path: vmr_zoo.VMS
  init_args:
    hidden_dim: 64
    layers: 2
    input_dropout: 0.2
    layer:
      class_path: vmr_zoo.components.CIO
      init_args:
        state_dim: 8
        expand: 1
    inputs:
      centre_video: true
      similarity_input: true
    loss:
      boundary_iou_weight: 3.0
      background_weight: 0.5
      intra_weight: 1.0
      inter_weight: 0.5
    optimizer:
      lr: 4.0e-3
      weight_decay: 0.05
      schedule: cosine
      warmup_steps: 40
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
    max_clips: 256
trainer:
  default_root_dir: runs/vms_small
  max_epochs: 12
  gradient_clip_val: 1.0
  log_every_n_steps: 10
