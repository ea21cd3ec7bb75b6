# Crop, speed up or slow down, and splice the training videos, and drop words from the sentences.
# docs/results.md has what that gains, and where.
data:
  init_args:
    transforms: [Crop, Speed, Splice, DropWords]
