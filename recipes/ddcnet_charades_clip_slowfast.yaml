# ddcnet_charades with SlowFast + CLIP features, which stand in for the paper's I3D, so its scores are not Table 1's.
# docs/ddcnet.md explains the generator, the mask and the loss weights, on which the paper is silent.
# The paper starts from GloVe: add --model.glove FILE. For CNM's subset of the queries, add --data CharadesCNM.
format_version: 2
recipe: ddcnet_charades_clip_slowfast
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 256
    proposals: 5
    max_width: 0.45
    inputs:
      vocabulary_size: 1111
    generator:
      min_width: 0.25
    optimizer:
      lr: 4.0e-4
      schedule: cosine
      warmup_steps: 400
data:
  class_path: vmr_zoo.data.CharadesSTA
  init_args:
    video_features: [slowfast, clip]
    text_features: false
    max_clips: 200
    batch_size: 32
trainer:
  default_root_dir: runs/ddcnet_charades_clip_slowfast
  max_epochs: 30
  accelerator: cuda
  precision: bf16-mixed
