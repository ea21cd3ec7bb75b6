import numpy as np
import pytest

from vmr_zoo import InputError
from vmr_zoo.data import MomentDataModule
from vmr_zoo.data.audit import Survey
from vmr_zoo.data.synthetic import write_synthetic_data


def with_test_features(change, root):
    write_synthetic_data(root, videos=(10, 2, 6), video_dim=4, text_dim=4)
    for path in root.glob("video/synthetic_test_*"):
        np.savez(path, features=change(np.load(path)["features"]))
    return MomentDataModule(root)


@pytest.mark.parametrize(("change", "message"), [(lambda x: x, None), (lambda x: 0 * x, "all zeros")])
@pytest.mark.parametrize("read", [Survey, lambda data: data.setup("test")])
def test_blank_features_are_named(change, message, read, tmp_path, caplog):
    read(with_test_features(change, tmp_path))
    assert message in caplog.text if message else not caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: np.pad(x, ((0, 64 - len(x)), (0, 0))), "Remove the padding"),
        (lambda x: x[::2], "2 s in train.jsonl and 3.85 s in test.jsonl"),
    ],
)
def test_padded_and_resampled_features_are_refused(change, message, tmp_path):
    data = with_test_features(change, tmp_path)
    assert message in Survey(data).problems[0]
    with pytest.raises(InputError, match=message):
        data.setup("test")


def test_check_accepts_a_val_split_in_which_some_queries_have_windows(data_folder):
    path = data_folder / "val.jsonl"
    path.write_text(path.read_text().replace("relevant_windows", "notes", 1))
    assert not Survey(MomentDataModule(data_folder)).problems
    path.write_text(path.read_text().replace("relevant_windows", "notes"))
    assert "No validation query" in Survey(MomentDataModule(data_folder)).problems[0]
