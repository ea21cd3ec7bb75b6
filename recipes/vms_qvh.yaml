# VMS on QVHighlights with SlowFast + CLIP features, with no pretraining.
# docs/univtg.md says where it differs from the original.
format_version: 2
recipe: vms_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.VMS
  init_args:
    hidden_dim: 1024
    layers: 6
    postprocessor:
      round_to: 2.0
    optimizer:
      lr: 3.0e-4
      schedule: cosine
      warmup_steps: 2260  # Ten epochs.
data:
  class_path: vmr_zoo.data.QVHighlights
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/vms_qvh
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
