cue_noise: 0.3
decoder_layers: 1
denoiser_layers: 1
dropout: 0.1
feature_input: true
hidden_dim: 8
input_dropout: 0.8
inter_weight: 0.5
kernels: 4
layer:
  class_path: vmr_zoo.components.CIO
  init_args:
    expand: 1
    state_dim: 8
length: 10.0
lr: 0.03
postprocessor: null
round_to: null
schedule: cosine
sentence_dim: null
text_dim: 6
top_k: 10
video_dim: 10
warmup_steps: 4
weight_decay: 0.05
