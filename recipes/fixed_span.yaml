# A blind baseline: the same spans for every query. It reads labels alone, and `test` needs no `fit` before it.
# For a benchmark, add its DataModule: --data CharadesSTA
format_version: 2
recipe: fixed_span
model:
  class_path: vmr_zoo.FixedSpan
  init_args:
    objective: R1@0.5
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 128
trainer:
  default_root_dir: runs/fixed_span
  max_epochs: 1
  limit_train_batches: 1
  log_every_n_steps: 1
