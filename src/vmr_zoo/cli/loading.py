"""Starting a command quickly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Libraries and a tokenizer are millions of lasting objects, which the collector would walk again and again.

    They are set aside if the block has imported anything, and so not each time that a program calls `main`.
    """
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        if was_enabled:
            gc.enable()
