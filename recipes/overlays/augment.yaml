# Shift, crop, speed up or slow down, and splice the training videos, and drop words from the sentences.
# The model then learns no prior on a moment's position. docs/results.md has what that gains, and what it costs.
data:
  init_args:
    transforms: [Shift, Crop, Speed, Splice, DropWords]
