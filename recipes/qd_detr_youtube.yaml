# QD-DETR on YouTube Highlights with CLIP features, at Lighthouse's settings. Choose --data.domain.
format_version: 2
recipe: qd_detr_youtube
monitor: val/YouTube-mAP
model:
  class_path: vmr_zoo.QDDETR
  init_args:
    hidden_dim: 256
    loss:
      saliency_weight: 4.0
    optimizer:
      lr: 2.0e-4
data:
  class_path: vmr_zoo.data.YouTubeHighlights
  init_args:
    video_features: [clip]
    batch_size: 4
trainer:
  default_root_dir: runs/qd_detr_youtube
  max_epochs: 1000
  gradient_clip_val: 0.1
  log_every_n_steps: 5
