# drnet_qvh with the options of drnet_plus_small. It is untested at this size, and the options were chosen on queries
# of the official val and test splits: see docs/drnet.md.
format_version: 2
recipe: drnet_plus_qvh
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 1024
    inputs:
      neighbour_input: true
    head:
      class_path: vmr_zoo.models.drnet.TemporalMapHead
      init_args:
        weight: 3.0
        alignment_dim: 256
    loss:
      intra_weight: 2.0
      inter_weight: 2.0
    postprocessor:
      class_path: vmr_zoo.postprocessing.Voting
      init_args:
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
  default_root_dir: runs/drnet_plus_qvh
  max_epochs: 200
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 0.1
