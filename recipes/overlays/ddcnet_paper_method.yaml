# ddcnet_small without the additions: the paper's generator, which learns and ranks by reconstruction.
model:
  init_args:
    generator: vmr_zoo.components.GaussianMaskGenerator
    layer: null
    alignment_weight: 0.0
    guidance_weight: 0.0
    similarity_input: false
    rank_by: reconstruction
    inter_weight: 0.01
    denoise_weight: 1.0
