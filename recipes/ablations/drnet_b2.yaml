# DRNet's Table 3, B2: a plain convolution in place of the dynamic kernels.
model:
  init_args:
    dynamic_kernels: false
