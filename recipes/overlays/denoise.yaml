# DRNet's noise mask in front of any supervised model that sees the video, trained with it.
# That is Table 4 of DRNet's paper. In a DRNet it takes the place of the built-in denoiser.
# To take the mask of a trained DRNet and freeze it, add --model.denoiser.checkpoint FILE.
model:
  init_args:
    denoiser:
      class_path: vmr_zoo.models.NoiseMask
