# DRNet's Table 5, over three seeds. docs/experiments.md says how to run it.
method: grid
metric: {name: val/mAP, goal: maximize}
parameters:
  seed_everything:
    values: [0, 1, 2]
  config:
    values:
      - recipes/ablations/full.yaml
      - recipes/ablations/drnet_denoiser2.yaml
      - recipes/ablations/drnet_denoiser4.yaml
      - recipes/ablations/drnet_feedback2.yaml
      - recipes/ablations/drnet_feedback4.yaml
      - recipes/ablations/drnet_decoder2.yaml
      - recipes/ablations/drnet_decoder4.yaml
command:
  - ${env}
  - ${interpreter}
  - -m
  - vmr_zoo
  - fit
  - --config=recipes/drnet_qvh.yaml
  - --data.root=${envvar:DATA_ROOT}
  - ${args}
