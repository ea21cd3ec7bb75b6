# DRNet with DDCNet's DMI loss on its noise scores, beside their cross-entropy.
model:
  init_args:
    noise_loss: vmr_zoo.losses.DMILoss
    noise_weight: 1.0
