# The best training-free retrieval, for video and text features that share a space. `test` needs no `fit` before it.
format_version: 2
recipe: similarity_plus
model:
  class_path: vmr_zoo.SimilarityPlus
data:
  class_path: vmr_zoo.data.MomentDataModule
  init_args:
    batch_size: 32
trainer:
  default_root_dir: runs/similarity_plus
  max_epochs: 1
  limit_train_batches: 1
  log_every_n_steps: 1
