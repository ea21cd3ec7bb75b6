import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

NOTEBOOK_CALL = """
from vmr_zoo import evaluate, from_recipe
model, data, trainer = from_recipe("drnet_plus_small", root="{root}", settings={{"trainer.max_steps": 2}})
trainer.fit(model, data)
print(evaluate(trainer.predict(model, data), data.annotations("test")))
"""


def finished(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run(*command, cwd):
    return finished(*command, cwd=cwd).stdout


def modules_after(statement, cwd):
    return set(run(sys.executable, "-c", f"import sys; {statement}; print(*sys.modules)", cwd=cwd).split())


def test_imports_load_no_more_than_they_need(tmp_path):
    assert not modules_after("import vmr_zoo, vmr_zoo.cli", tmp_path) & {"torch", "lightning"}
    loaded = modules_after("from vmr_zoo import evaluate; from vmr_zoo.components import CIO", tmp_path)
    assert "torch" in loaded
    assert not loaded & {"lightning", "numba", "mamba_ssm"}


def test_onnx_runtimes_telemetry_is_off_before_anything_imports_it(tmp_path):
    script = "import os, sys; os.environ.pop('ORT_DISABLE_TELEMETRY', 0); import vmr_zoo; "
    script += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert run(sys.executable, "-c", script, cwd=tmp_path).split() == ["1", "False"]


def test_a_closed_pipe_ends_a_command_with_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-um", "vmr_zoo", "recipes"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    "package", ["", ".components", ".data", ".losses", ".metrics", ".models", ".plots", ".postprocessing", ".video"]
)
def test_every_public_name_exists_and_is_documented(package):
    module = import_module(f"vmr_zoo{package}")
    assert all(getattr(module, name).__doc__ for name in module.__all__)


@pytest.mark.slow
def test_the_main_jobs_run_when_installed_from_a_wheel_and_from_git(repository, tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    shutil.copytree(repository / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    shutil.copytree(repository / "recipes", source / "recipes")
    for name in ("setup.cfg", "setup.py", "MANIFEST.in", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, source)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-m",
        "Add all",
        cwd=source,
    )
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=source)
    run(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)

    (wheel,) = (tmp_path / "dist").glob("*.whl")
    for number, package in enumerate([wheel, f"git+{source.as_uri()}"]):
        run(programs / "pip", "install", "--no-compile", "-c", repository / "constraints.txt", package, cwd=tmp_path)
        (empty := tmp_path / f"empty{number}").mkdir()
        demo = finished(programs / "vmr-zoo", "demo", cwd=empty)
        assert "blind guess" in demo.stdout and (empty / "runs/demo/version_0/result.png").is_file()
        assert number or "Compiling a CPU kernel (scan forward)" in demo.stderr  # The cache outlives an uninstall.

        root = "runs/demo/version_0/data"
        options = [f"--data.root={root}", "--trainer.max_epochs=1", "--trainer.limit_train_batches=2"]
        run(programs / "lightning", "fit", "--config", "drnet_plus_small", *options, cwd=empty)
        scores = run(programs / "lightning", "test", "--config=recipes/drnet_plus_small.yaml", *options, cwd=empty)
        assert "test/mAP" in scores
        sweep = ["sweep", "drnet_table3", "--config=drnet_plus_small", "--only=a1", "--count=1"]
        run(programs / "vmr-zoo", *sweep, *options, cwd=empty)
        assert "drnet_plus_small" in run(programs / "vmr-zoo", "report", "runs/drnet_table3", cwd=empty)
        assert "mAP" in run(programs / "python", "-c", NOTEBOOK_CALL.format(root=root), cwd=empty)
        run(programs / "pip", "uninstall", "--yes", "vmr-zoo", cwd=tmp_path)
    shutil.rmtree(programs.parent)
