# A random search over DRNet's settings, for any data folder. docs/experiments.md says how to run it.
method: random
run_cap: 20
metric: {name: val/mAP, goal: maximize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.005}
  model.input_dropout: {min: 0.2, max: 0.6}
  model.hidden_dim: {values: [32, 64, 128]}
  model.centre_video: {values: [true, false]}
  model.round_to: {values: [null, 2]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - vmr_zoo
  - fit
  - --config=recipes/drnet_small.yaml
  - --data.root=${envvar:DATA_ROOT}
  - ${args}
