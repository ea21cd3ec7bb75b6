# ddcnet_activitynet with SlowFast + CLIP features, which stand in for the paper's C3D, so its scores are not Table 2's.
# docs/ddcnet.md explains the generator, the mask and the loss weights, on which the paper is silent.
# The paper starts from GloVe: add --model.glove FILE.
format_version: 2
recipe: ddcnet_activitynet_clip_slowfast
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 256
    proposals: 5
    inputs:
      vocabulary_size: 8000
    generator:
      min_width: 0.1
    optimizer:
      lr: 4.0e-4
      schedule: cosine
      warmup_steps: 400
data:
  class_path: vmr_zoo.data.ActivityNetCaptions
  init_args:
    video_features: [slowfast, clip]
    text_features: false
    batch_size: 32
trainer:
  default_root_dir: runs/ddcnet_activitynet_clip_slowfast
  max_epochs: 30
  accelerator: cuda
  precision: bf16-mixed
