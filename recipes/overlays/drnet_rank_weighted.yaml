# DRNet with DDCNet's inter-video loss in place of its own.
model:
  init_args:
    inter_loss: vmr_zoo.losses.RankWeightedContrastiveLoss
