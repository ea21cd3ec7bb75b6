# DRNet on Charades-STA with VGG features and CLIP text features (Table 2 of the paper, left).
# The sizes and the other loss weights are DRNet's defaults, which are the paper's: see docs/drnet.md.
format_version: 2
recipe: drnet_charades_vgg
monitor: val/mAP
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
    video_features: [vgg]
    max_clips: 200 # VGG features come at 6 a second.
    batch_size: 32
    num_workers: 2  # These features outgrow the cache.
trainer:
  default_root_dir: runs/drnet_charades_vgg
  max_epochs: 80
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
