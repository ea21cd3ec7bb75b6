# For video and text features that share a space, as those of CLIP, SigLIP and `vmr-zoo extract` do. It starts with the
# answers of similarity_plus, so it suits any number of labels. docs/results.md has its scores.
format_version: 2
recipe: drnet_clip_small
monitor: val/mAP
model:
  class_path: vmr_zoo.DRNetCLIP
  init_args:
    layer:
      class_path: vmr_zoo.components.CIO
      init_args:
        state_dim: 8
        expand: 1
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
trainer:
  default_root_dir: runs/drnet_clip_small
  max_epochs: 8
  gradient_clip_val: 2.0
  log_every_n_steps: 1  # A few labels make an epoch of one step.
