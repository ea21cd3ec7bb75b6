# DDCNet's Table 3, over three seeds. docs/experiments.md says how to run it.
method: grid
metric: {name: val/R1@0.5, goal: maximize}
parameters:
  seed_everything:
    values: [0, 1, 2]
  config:
    values:
      - recipes/ablations/ddcnet_row1.yaml
      - recipes/ablations/ddcnet_row2.yaml
      - recipes/ablations/ddcnet_row3.yaml
      - recipes/ablations/ddcnet_row4.yaml
      - recipes/ablations/ddcnet_row5.yaml
      - recipes/ablations/full.yaml
command:
  - ${env}
  - ${interpreter}
  - -m
  - vmr_zoo
  - fit
  - --config=recipes/ddcnet_charades.yaml
  - --data.root=${envvar:DATA_ROOT}
  - ${args}
