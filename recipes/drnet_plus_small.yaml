# drnet_small with the options that helped in cross-validation. docs/results.md has its scores.
format_version: 2
recipe: drnet_plus_small
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 64
    denoiser_layers: 1
    feedback_layers: 0
    decoder_layers: 1
    kernels: 32
    layer:
      class_path: vmr_zoo.components.CIO
      init_args:
        state_dim: 8
        expand: 1
    inputs:
      similarity_input: true
      neighbour_input: true
    head:
      class_path: vmr_zoo.models.drnet.TemporalMapHead
      init_args:
        weight: 3.0
        alignment_dim: 256
    loss:
      boundary_iou_weight: 3.0
      background_weight: 0.5
      intra_weight: 1.0
      inter_weight: 0.5
      mask_background_weight: 0.15
    postprocessor: vmr_zoo.postprocessing.Voting
    optimizer:
      lr: 1.5e-3
      weight_decay: 0.05
      schedule: cosine
      warmup_steps: 40
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
    max_clips: 256
trainer:
  default_root_dir: runs/drnet_plus_small
  max_epochs: 8
  gradient_clip_val: 1.0
  log_every_n_steps: 10
