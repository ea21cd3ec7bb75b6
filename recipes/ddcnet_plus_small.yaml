# The best weakly supervised recipe for a CPU. It learns DDCNet's similarity alone, with no generator or reconstructor,
# and a grid of spans votes. docs/results.md has its scores.
format_version: 2
recipe: ddcnet_plus_small
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    max_width: 0.45
    input_dropout: 0.5
    inputs:
      vocabulary_size: 1111
      alignment_dim: 256
      similarity_input: true
    generator: null
    reconstructor: null
    ranker:
      class_path: vmr_zoo.models.ddcnet.GridRanker
      init_args:
        level: 0.25
        self_similarity: true
    loss:
      denoise_weight: 0.0
    alignment:
      class_path: vmr_zoo.models.ddcnet.WindowAlignment
      init_args:
        window: 0.1
        contrast: {temperature: 0.2, pooling: 0.03}
    postprocessor:
      class_path: vmr_zoo.postprocessing.Voting
      init_args:
        top_k: 5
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
  default_root_dir: runs/ddcnet_plus_small
  max_epochs: 6
  log_every_n_steps: 10
