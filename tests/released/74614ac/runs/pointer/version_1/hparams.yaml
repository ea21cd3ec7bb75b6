dim: 4
lr: 0.003
video_dim: 6
