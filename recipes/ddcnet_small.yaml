# DDCNet for a laptop CPU and any data folder. It trains without timestamps. docs/results.md has its scores.
format_version: 2
recipe: ddcnet_small
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 64
    layers: 1
    max_width: 0.45
    sigmas: 9.0  # A narrow mask will do, since the guidance moves the proposals.
    input_dropout: 0.5
    dropout: 0.0
    layer: vmr_zoo.components.CIO
    inputs:
      vocabulary_size: 1111
      similarity_input: true
    generator:
      min_width: 0.01
    reconstructor:
      segments: 25
    ranker:
      class_path: vmr_zoo.models.ddcnet.SimilarityRanker
      init_args:
        level: 0.1
    loss:
      denoise_weight: 0.0
      inter_weight: 1.0
      diversity_width: null  # The guidance sets the widths.
    alignment: vmr_zoo.models.ddcnet.WindowAlignment
    guidance:
      class_path: vmr_zoo.models.ddcnet.Guidance
      init_args:
        level: 0.1
    optimizer:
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
  default_root_dir: runs/ddcnet_small
  max_epochs: 6
  log_every_n_steps: 10
