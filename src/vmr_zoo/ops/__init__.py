"""Mamba's two sequence operations, and the choice of the code that runs them."""

from vmr_zoo.ops.backends import Backend, BackendName, choose_backend

__all__ = ["Backend", "BackendName", "choose_backend"]
