# A blind baseline: a span from the sentence alone. It reads labels, and no features.
# For a benchmark, add its DataModule: --data CharadesSTA
format_version: 2
recipe: query_only
monitor: val/R1@0.5
model:
  class_path: vmr_zoo.QueryOnly
  init_args:
    objective: R1@0.5
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 64
trainer:
  default_root_dir: runs/query_only
  max_epochs: 8
  log_every_n_steps: 10
