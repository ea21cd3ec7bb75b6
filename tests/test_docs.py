import re

import pytest


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", ["architecture", "metrics", "training"])
def test_the_python_examples_run(page, repository, data_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_folder.rename("DIR")
    (example,) = re.findall(r"```python\n(.*?)```", (repository / f"docs/{page}.md").read_text(), re.DOTALL)
    exec(example, {})
