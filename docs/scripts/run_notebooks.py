"""Run the notebooks, or those that are named, and store their output in them. The site shows that output."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

for path in sys.argv[1:] or sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb")):
    print(f"Running {path}")
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    for cell in (x for x in notebook.cells if x.cell_type == "code"):
        cell.outputs = [x for x in cell.outputs if x.get("name") != "stderr"]  # It holds progress, and local paths.
    nbformat.write(notebook, path)
