# DRNet on Charades-STA with SlowFast + CLIP features (Table 2 of the paper, right).
# The sizes and the other loss weights are DRNet's defaults, which are the paper's: see docs/drnet.md.
format_version: 2
recipe: drnet_charades
monitor: val/mIoU
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 1024
    loss:
      intra_weight: 1.0
      inter_weight: 0.5
    optimizer:
      lr: 3.0e-5
      schedule: cosine
      warmup_steps: 1470  # Four epochs, a twentieth of the run.
data:
  class_path: vmr_zoo.data.CharadesSTA
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/drnet_charades
  max_epochs: 80
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
