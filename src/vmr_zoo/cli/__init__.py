"""The command line: `vmr-zoo`, `lightning` and `python -m vmr_zoo` are this one program."""

from vmr_zoo.cli.commands import main

__all__ = ["main"]
