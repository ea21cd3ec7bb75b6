# CG-DETR for a laptop CPU and any data folder, with drnet_small's inputs. docs/results.md has its scores.
format_version: 2
recipe: cg_detr_small
monitor: val/mAP
model:
  class_path: vmr_zoo.CGDETR
  init_args:
    hidden_dim: 64
    encoder_layers: 1
    decoder_layers: 3
    heads: 4
    feedforward_dim: 128
    input_dropout: 0.0
    dropout: 0.0
    inputs:
      centre_video: true
      similarity_input: true
    network:
      cross_layers: 1
      dummy_layers: 1
      dummies: 8
    loss:
      saliency_weight: 1.0
      negative_weight: 0.1
    optimizer:
      lr: 2.0e-3
      weight_decay: 0.05
      schedule: cosine
      warmup_steps: 40
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
    max_clips: 256
trainer:
  default_root_dir: runs/cg_detr_small
  max_epochs: 20
  gradient_clip_val: 1.0
  log_every_n_steps: 10
