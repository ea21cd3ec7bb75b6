"""Running recipes: the LightningCLI, run folders, callbacks and the demo."""

__all__: list[str] = []
