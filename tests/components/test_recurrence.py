import runpy
from unittest.mock import Mock

import torch

from vmr_zoo.models.detr import gru


def test_its_operators_do_not_leave_their_schemas_to_torch(monkeypatch):
    """torch 2.6 cannot infer these, and every model's import would fail there."""
    schemas = []
    monkeypatch.setattr(torch.library, "custom_op", lambda *_, schema=None, **__: schemas.append(schema) or Mock())
    runpy.run_path(gru.__file__)
    assert len(schemas) == 2 and all(schemas)
