"""`vmr-zoo report`: one table over runs."""
