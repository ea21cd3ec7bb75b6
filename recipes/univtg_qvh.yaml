# UniVTG on QVHighlights with SlowFast + CLIP features, with no pretraining.
# docs/univtg.md says where it differs from the original.
format_version: 2
recipe: univtg_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.UniVTG
  init_args:
    hidden_dim: 1024
    layers: 4
    postprocessor:
      round_to: 2.0
    optimizer:
      lr: 1.0e-4
      schedule: cosine
      warmup_steps: 2260  # Ten epochs.
data:
  class_path: vmr_zoo.data.QVHighlights
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/univtg_qvh
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
