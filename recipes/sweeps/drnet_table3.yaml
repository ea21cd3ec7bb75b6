# DRNet's Table 3, over three seeds. docs/experiments.md says how to run it.
method: grid
metric: {name: val/mAP, goal: maximize}
parameters:
  seed_everything:
    values: [0, 1, 2]
  config:
    values:
      - recipes/ablations/full.yaml
      - recipes/ablations/drnet_a1.yaml
      - recipes/ablations/drnet_a2.yaml
      - recipes/ablations/drnet_a3.yaml
      - recipes/ablations/drnet_a4.yaml
      - recipes/ablations/drnet_a5.yaml
      - recipes/ablations/drnet_b1.yaml
      - recipes/ablations/drnet_b2.yaml
      - recipes/ablations/drnet_b3.yaml
command:
  - ${env}
  - ${interpreter}
  - -m
  - vmr_zoo
  - fit
  - --config=recipes/drnet_qvh.yaml
  - --data.root=${envvar:DATA_ROOT}
  - ${args}
