# The recipe of `vmr-zoo demo`.
recipe: demo
model:
  class_path: vmr_zoo.DRNet
  init_args:
    hidden_dim: 32
    denoiser_layers: 1
    feedback_layers: 1
    decoder_layers: 1
    kernels: 32
    input_dropout: 0.1
    dropout: 0.0
    optimizer:
      lr: 0.005
      schedule: cosine
      warmup_steps: 10
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 16
trainer:
  accelerator: cpu
  max_epochs: 5
  gradient_clip_val: 1.0
  log_every_n_steps: 5
