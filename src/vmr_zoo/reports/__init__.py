"""`vmr-zoo report`: tables over runs and prediction files."""
