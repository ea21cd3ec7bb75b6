dim: 4
lr: 0.003
mask:
  denoiser_layers: 1
  hidden_dim: 8
  kernels: 4
text_dim: 6
video_dim: 6
