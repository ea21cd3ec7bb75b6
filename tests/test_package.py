import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules_after(statement, cwd):
    return set(run(sys.executable, "-c", f"import sys; {statement}; print(*sys.modules)", cwd=cwd).split())


def test_imports_load_no_more_than_they_need(tmp_path):
    assert not modules_after("import vmr_zoo, vmr_zoo.cli", tmp_path) & {"torch", "lightning"}
    loaded = modules_after("from vmr_zoo import evaluate; from vmr_zoo.components import CIO", tmp_path)
    assert "torch" in loaded
    assert not loaded & {"lightning", "numba", "mamba_ssm"}


@pytest.mark.parametrize("package", ["", ".components", ".data", ".losses", ".metrics", ".models", ".plots", ".video"])
def test_every_public_name_exists_and_is_documented(package):
    module = import_module(f"vmr_zoo{package}")
    assert all(getattr(module, name).__doc__ for name in module.__all__)


@pytest.mark.slow
def test_the_demo_runs_when_installed_from_a_wheel_and_from_git(repository, tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    shutil.copytree(repository / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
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
        assert "blind guess" in run(programs / "vmr-zoo", "demo", cwd=tmp_path)
        assert (tmp_path / f"runs/demo/version_{number}/result.png").is_file()
        assert "evaluate" in run(programs / "lightning", "--help", cwd=tmp_path)
        run(programs / "pip", "uninstall", "--yes", "vmr-zoo", cwd=tmp_path)
    shutil.rmtree(programs.parent)
