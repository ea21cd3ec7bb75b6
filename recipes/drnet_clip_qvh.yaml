# drnet_clip_small at full size, on SlowFast and CLIP. The text files must hold pooler_output, as Moment-DETR's do.
# It is untested at this size, and its options were chosen on queries of the official val and test splits: see
# docs/shared_space.md.
format_version: 2
recipe: drnet_clip_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNetCLIP
  init_args:
    hidden_dim: 256
    denoiser_layers: 2
    decoder_layers: 2
    kernels: 64
    feature_input: true
    input_dropout: 0.5
    postprocessor:
      round_to: 2.0
    optimizer:
      lr: 5.0e-4
      warmup_steps: 450  # Two epochs.
data:
  class_path: vmr_zoo.data.QVHighlights
  init_args:
    video_features: [slowfast, clip]
    shared_stream: clip
    batch_size: 32
trainer:
  default_root_dir: runs/drnet_clip_qvh
  max_epochs: 30
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 2.0
