# Every GPU of the machine, with a process for each. docs/training.md has torchrun and SLURM.
# data.batch_size is per process.
trainer:
  devices: auto
