background_weight: 0.5
boundary_iou_weight: 3.0
boundary_l1_weight: 10.0
centre_video: true
denoiser:
  class_path: vmr_zoo.models.NoiseMask
  denoiser_layers: 1
  kernels: 4
dropout: 0.1
foreground_weight: 10.0
glove: null
hidden_dim: 8
input_dropout: 0.5
inter_weight: 0.5
intra_weight: 1.0
layer:
  class_path: vmr_zoo.components.CIO
  init_args:
    expand: 1
    state_dim: 8
layers: 1
lr: 0.03
network: null
nms_threshold: 0.7
postprocessor: null
round_to: 2.0
schedule: cosine
similarity_input: true
temperature: 0.2
text_dim: 6
top_k: 10
video_dim: 6
vocabulary_size: 12
warmup_steps: 4
weight_decay: 0.05
word_dim: 4
