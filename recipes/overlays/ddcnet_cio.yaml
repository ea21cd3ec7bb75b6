# DDCNet with CIO, DRNet's bidirectional Mamba layer, as its generator's video encoder.
model:
  init_args:
    layer: vmr_zoo.components.CIO
