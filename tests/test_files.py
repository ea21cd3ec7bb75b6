import json
import os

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


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions_and_its_draft_is_private(mode, tmp_path):
    (path := tmp_path / "a.txt").touch()
    owner = (
        (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1] if os.getgroups() else os.getegid())
    )
    os.chown(path, *owner)
    path.chmod(mode)
    with atomic(path) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 == 0
    facts = path.stat()
    assert (path.read_text(), facts.st_mode & 0o777, facts.st_uid, facts.st_gid) == ("new", mode, *owner)
