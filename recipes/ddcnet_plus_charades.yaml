# ddcnet_plus_small for Charades-STA with I3D features. It has not been trained on those: its settings were chosen on
# other features. None counts in clips. Add --model.glove FILE, and for CNM's subset of the queries --data CharadesCNM.
format_version: 2
recipe: ddcnet_plus_charades
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.DDCNet
  init_args:
    max_width: 0.45
    input_dropout: 0.5
    inputs:
      vocabulary_size: 1111
      alignment_dim: 256
      channel_dropout: true
      nonlinear: true
    generator: null
    reconstructor: null
    ranker:
      class_path: vmr_zoo.models.ddcnet.GridRanker
      init_args:
        self_similarity: true
        t_scores: true
        usual_length: 10.0
    loss:
      denoise_weight: 0.0
    alignment:
      class_path: vmr_zoo.models.ddcnet.WindowAlignment
      init_args:
        window: 0.1
        contrast: {temperature: 0.2, pooling: 0.02}
    self_training: vmr_zoo.models.ddcnet.SelfTraining
    postprocessor:
      class_path: vmr_zoo.postprocessing.Voting
      init_args:
        top_k: 5
    optimizer:
      lr: 5.0e-3
      weight_decay: 0.05
      schedule: cosine
      warmup_steps: 20
data:
  class_path: vmr_zoo.data.CharadesSTA
  init_args:
    video_features: [i3d]
    text_features: false
    max_clips: 64  # A video is pooled to about two clips a second. The grid has only 40 steps.
    batch_size: 128
trainer:
  default_root_dir: runs/ddcnet_plus_charades
  max_epochs: 14
  accelerator: cuda
  precision: bf16-mixed
  log_every_n_steps: 10
