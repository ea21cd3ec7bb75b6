# DRNet on QVHighlights with SlowFast + CLIP features (Table 1 of the paper).
# The sizes and the other loss weights are DRNet's defaults, which are the paper's: see docs/drnet.md.
format_version: 2
recipe: drnet_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 1024
    loss:
      intra_weight: 2.0
      inter_weight: 2.0
    postprocessor:
      round_to: 2.0
    optimizer:
      lr: 3.0e-4
      schedule: cosine
      warmup_steps: 2260  # Ten epochs, a twentieth of the run.
data:
  class_path: vmr_zoo.data.QVHighlights
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/drnet_qvh
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
