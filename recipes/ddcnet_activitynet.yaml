# DDCNet* on ActivityNet Captions with C3D features (Table 2 of the paper).
# The sizes, margins and loss weights are DDCNet's defaults: see docs/ddcnet.md.
# The paper starts from GloVe: add --model.glove FILE.
format_version: 1
recipe: ddcnet_activitynet
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    hidden_dim: 256
    proposals: 5
    vocabulary_size: 8000
    lr: 4.0e-4
data:
  class_path: vmr_zoo.data.ActivityNetCaptions
  init_args:
    text_features: false
    batch_size: 32
trainer:
  default_root_dir: runs/ddcnet_activitynet
  max_epochs: 30
  precision: bf16-mixed
