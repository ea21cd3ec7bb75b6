alignment_dim: 4
alignment_loss:
  class_path: vmr_zoo.losses.VideoSentenceContrastiveLoss
  init_args:
    pooling: 0.03
    temperature: 0.2
alignment_weight: 1.0
alignment_window: 0.1
alternate: true
denoise_loss: vmr_zoo.losses.DMILoss
denoise_weight: 0.0
diversity_weight: 1.0
dropout: 0.0
easy_margin: 0.1
generator:
  class_path: vmr_zoo.components.GaussianMaskGenerator
  init_args:
    pointing: true
glove: null
gradient_clip: 10.0
guidance_weight: 10.0
hard_margin: 0.15
heads: 4
hidden_dim: 8
input_dropout: 0.5
inter_loss: null
inter_negative: true
inter_positive: true
inter_weight: 1.0
intra_loss: null
intra_weight: 1.0
kinship: true
layer:
  class_path: vmr_zoo.components.CIO
layers: 1
lr: 0.03
max_width: 0.45
max_words: 20
overlap_allowance: 0.0
postprocessor: null
proposals: 5
rank_by: similarity
reconstruction_weight: 1.0
schedule: cosine
sigmas: 9.0
similarity_input: true
similarity_level: 0.25
text_dim: 6
video_dim: 6
vocabulary_size: 12
voting: true
warmup_steps: 4
weight_decay: 0.05
word_dim: 4
words_only_rate: 0.1
