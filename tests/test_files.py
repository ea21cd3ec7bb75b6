import json

import pytest

from vmr_zoo import InputError
from vmr_zoo.data.provenance import Origin
from vmr_zoo.files import atomic, read_mapping


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "scores.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_json_is_read_as_json(tmp_path):
    settings = {"lr": 1e-5, "root": "films/🎬"}
    (tmp_path / "run.json").write_text(json.dumps(settings))
    assert read_mapping(tmp_path / "run.json") == settings

    origin = Origin("encoders/🎬", "sha256:0", 1e-5)
    origin.write(tmp_path)
    assert Origin.read(tmp_path) == origin
    (tmp_path / "encoder.json").write_text("[]")
    with pytest.raises(InputError, match=r"encoder\.json must hold encoder"):
        Origin.read(tmp_path)
