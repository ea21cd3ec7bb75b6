"""`vmr-zoo sweep`."""
