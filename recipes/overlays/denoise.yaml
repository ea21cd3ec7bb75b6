# DRNet's noise mask in front of UniVTG or VMS, trained with it (Table 4 of DRNet's paper).
# To take the mask of a trained DRNet and freeze it, add --model.denoiser.checkpoint FILE.
model:
  init_args:
    denoiser:
      class_path: vmr_zoo.models.NoiseMask
