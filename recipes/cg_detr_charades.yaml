# CG-DETR on Charades-STA with SlowFast + CLIP features, at Lighthouse's settings. See docs/detr.md.
format_version: 2
recipe: cg_detr_charades
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.CGDETR
  init_args:
    hidden_dim: 256
    inputs:
      max_words: 32
    loss:
      saliency_weight: 4.0
    postprocessor:
      round_to: 1.0
    optimizer:
      lr: 2.0e-4
lr_scheduler:
  class_path: torch.optim.lr_scheduler.StepLR
  init_args: {step_size: 40}
data:
  class_path: vmr_zoo.data.CharadesSTA
  init_args:
    video_features: [slowfast, clip]
    batch_size: 32
trainer:
  default_root_dir: runs/cg_detr_charades
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
