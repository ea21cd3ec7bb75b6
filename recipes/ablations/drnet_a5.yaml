# DRNet's Table 3, A5: Transformer layers in place of CIO.
model:
  init_args:
    layer: vmr_zoo.components.TransformerLayer
