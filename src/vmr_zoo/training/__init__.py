"""Running recipes: the LightningCLI, run folders, callbacks, sweeps and the demo."""
