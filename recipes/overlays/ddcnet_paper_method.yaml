# ddcnet_small with the paper's losses alone: the generator learns, and is ranked, by reconstruction.
# docs/ddcnet.md explains the generator, the mask and the weights. Reconstruction is slow to learn, hence the epochs.
model:
  init_args:
    sigmas: 3.317
    input_dropout: 0.1
    dropout: 0.1
    layer: null
    inputs:
      similarity_input: false
    generator:
      min_width: 0.25
    ranker: vmr_zoo.models.ddcnet.ReconstructionRanker
    loss:
      inter_weight: 0.01
      denoise_weight: 0.01
      diversity_width: 0.5
    alignment: null
    guidance: null
    optimizer:
      weight_decay: 0.0
trainer:
  max_epochs: 28
