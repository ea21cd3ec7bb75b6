# CPL on Charades-STA with I3D features, with the settings that its authors published.
# They read GloVe: add --model.glove FILE. For their subset of the queries, add --data CharadesCNM.
format_version: 2
recipe: cpl_charades
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.CPL
  init_args:
    hidden_dim: 256
    inputs:
      vocabulary_size: 1111
data:
  class_path: vmr_zoo.data.CharadesSTA
  init_args:
    video_features: [i3d]
    text_features: false
    batch_size: 32
trainer:
  default_root_dir: runs/cpl_charades
  max_epochs: 30
  accelerator: cuda
  precision: bf16-mixed
  gradient_clip_val: 10.0
