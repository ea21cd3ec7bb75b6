# DRNet with a layer of your own: docs/extending.md has my_layers.py, which must be on PYTHONPATH.
model:
  init_args:
    layer:
      class_path: my_layers.DilatedConv
      init_args: {dilation: 2}
