# ddcnet_small with the options that helped in cross-validation. It trains without timestamps.
# docs/results.md has its scores.
format_version: 1
recipe: ddcnet_plus_small
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 64
    layers: 1
    layer:
      class_path: vmr_zoo.components.CIO
    generator:
      class_path: vmr_zoo.components.GaussianMaskGenerator
      init_args: {pointing: true}
    max_width: 0.45
    vocabulary_size: 1111
    input_dropout: 0.5
    dropout: 0.0
    inter_weight: 1.0
    denoise_weight: 0.0
    alignment_weight: 1.0
    alignment_dim: 256
    alignment_window: 0.1
    alignment_loss:
      class_path: vmr_zoo.losses.VideoSentenceContrastiveLoss
      init_args: {temperature: 0.2, pooling: 0.03}
    guidance_weight: 10.0
    similarity_input: true
    rank_by: similarity
    similarity_level: 0.25
    kinship: true
    voting: true
    lr: 2.0e-3
    weight_decay: 0.05
    schedule: cosine
    warmup_steps: 20
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 32
    max_clips: 200
trainer:
  default_root_dir: runs/ddcnet_plus_small
  max_epochs: 6
  log_every_n_steps: 10
