# Moment-DETR on QVHighlights with SlowFast + CLIP features, at its authors' settings. See docs/detr.md.
format_version: 2
recipe: moment_detr_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.MomentDETR
  init_args:
    hidden_dim: 256
    inputs:
      max_words: 32
    postprocessor:
      round_to: 2.0
    optimizer:
      lr: 1.0e-4
data:
  class_path: vmr_zoo.data.QVHighlights
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/moment_detr_qvh
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
