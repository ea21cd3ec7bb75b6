import re

import pytest


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", ["architecture", "ddcnet", "metrics", "training"])
def test_the_python_examples_run(page, examples, data_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_folder.rename("DIR")
    (example,) = examples(page)
    exec(example, {})


def test_a_model_in_one_file_learns(examples, vmr_zoo, demo_folder, tmp_path, monkeypatch):
    (tmp_path / "my_model.py").write_text(examples("extending")[1])
    monkeypatch.syspath_prepend(tmp_path)
    options = ["--model", "my_model.Pointer", "--data", "MomentDataModule", "--data.root", demo_folder]
    assert vmr_zoo("fit", *options, "--trainer.max_epochs", 10).status == 0
    assert float(re.search(r"R1@0\.5 +(\S+)", vmr_zoo("test", *options).out)[1]) > 70
