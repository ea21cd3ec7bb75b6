# DRNet with Transformer layers in place of CIO.
model:
  init_args:
    layer: vmr_zoo.components.TransformerLayer
