"""DRNetCLIP: the zoo's own model for features that share a space, on DRNet's layers."""
