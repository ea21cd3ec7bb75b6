# DRNet for a laptop CPU and any data folder. docs/results.md has its scores.
format_version: 2
recipe: drnet_small
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 64
    denoiser_layers: 2
    feedback_layers: 1
    decoder_layers: 2
    kernels: 32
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
      mask_background_weight: 0.15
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
  default_root_dir: runs/drnet_small
  max_epochs: 8
  gradient_clip_val: 1.0
  log_every_n_steps: 10
