# A random search over DDCNet's settings, for any data folder. docs/experiments.md says how to run it.
method: random
run_cap: 20
metric: {name: val/R1@0.5, goal: maximize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.005}
  model.proposals: {min: 3, max: 10}
  model.max_width: {min: 0.3, max: 1.0}
  model.similarity_level: {min: 0.0, max: 0.4}
  model.layer: {values: [null, vmr_zoo.components.CIO]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - vmr_zoo
  - fit
  - --config=recipes/ddcnet_small.yaml
  - --data.root=${envvar:DATA_ROOT}
  - ${args}
