# A user's copy of a recipe. It leaves the generator, sigmas and denoise_weight at the class's defaults.
format_version: 1
recipe: my_ddcnet
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 8
    layers: 1
    proposals: 3
    max_width: 0.45
    word_dim: 4
    vocabulary_size: 12
    lr: 3.0e-2
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    text_features: false
    max_clips: 200
    batch_size: 32
trainer:
  default_root_dir: runs/my_ddcnet
  max_epochs: 30
