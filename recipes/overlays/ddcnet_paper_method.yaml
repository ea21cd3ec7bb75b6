# ddcnet_small without the additions: it learns and ranks by reconstruction alone.
model:
  init_args:
    alignment_weight: 0.0
    guidance_weight: 0.0
    similarity_input: false
    rank_by: reconstruction
    denoise_weight: 1.0
    inter_weight: 1.0
