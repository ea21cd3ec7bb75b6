import base64
import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
RELEASED = sorted(Path(__file__).parent.glob("released/*/examples/*.json"))  # The code cells of earlier notebooks.
# What each notebook teaches must hold of the variables that it leaves.
CLAIMS = {
    "1_quick_start": "scores['test/R1@0.5'] > 70",
    "2_weak_supervision": "(x := scores.loc['test/R1@0.5'])['DDCNet'] > max(x['wrong videos'], x['blind guess']) + 20",
    "3_components": "min(scores.values()) > 50",
    "5_video_search": "(scores := [(x.start, x.end) for x in best]) == [(0, 4), (4, 10), (10, 15)]",
    "4_errors": "scores['own sentence']['mAP'] > scores[\"another's\"]['mAP'] and (kinds != 'found').any()",
}


def each(paths, name):
    cases = [pytest.param(x, id=name(x), marks=[pytest.mark.hub] * ("video" in x.stem)) for x in paths]
    return pytest.mark.parametrize("path", cases)


def code_of(path):
    return [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@pytest.fixture
def pictures_from(tmp_path, monkeypatch):
    """Runs cells as a notebook, and gives what they draw."""
    (tmp_path / "notebooks").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("VMR_ZOO_CACHE", str(tmp_path / "cache"))

    def run(cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(x) for x in cells])
        NotebookClient(notebook, timeout=600).execute(cwd=tmp_path / "notebooks")
        shown = [x.get("data", {}) for cell in notebook.cells for x in cell.outputs]
        return [base64.b64decode(x["image/png"]) for x in shown if "image/png" in x]

    return run


@pytest.mark.slow
@each(NOTEBOOKS, lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, pictures_from):
    pictures = pictures_from([*code_of(path), f"assert {CLAIMS[path.stem]}, scores"])
    assert pictures and all(x.startswith(b"\x89PNG") for x in pictures)


@pytest.mark.slow
@each(RELEASED, lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_released_notebook_still_runs_and_draws(path, pictures_from):
    cells = json.loads(path.read_text())
    if cells in map(code_of, NOTEBOOKS):
        pytest.skip("Today's notebook has the same code.")
    assert pictures_from(cells)
