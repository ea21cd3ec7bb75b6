"""The manual: its examples run, its site builds, and it lists all that the zoo has. CONTRIBUTING.md has the rules."""

import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import yaml
from PIL import Image

import vmr_zoo as package
from vmr_zoo.catalogue import find_config
from vmr_zoo.cli import commands
from vmr_zoo.data import write_synthetic_data
from vmr_zoo.errors import InputError
from vmr_zoo.training.cli import RecipeCLI

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^(<!-- not run: [^\n]+ -->\n)?```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
PAGES = [
    x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if re.search("```(bash|python)", x.read_text())
]
MEASUREMENTS = ("results", "performance")  # Their commands need the packs or take many minutes, so all are only parsed.
RELEASED_PAGES = sorted(ROOT.glob("tests/released/*/examples/*.md"))
# What a page teaches must show in what its examples print.
CLAIMS = {
    "README": r"R1@0\.5 +(100|9\d)\.\d\d +[12]\d\.\d\d(?s:.*)\\toprule",
    "get_started": r"drnet_plus_small .* \[\+[5-9]\d\.(?s:.*)Moment\(start=",
    "stages": r"ensemble\.jsonl(?s:.*)\(trained on pseudo-labels\) +2 .* \[\+[1-9]\d\.",
    "video_llms": r"unreadable +1\b(?s:.*)A video LLM & \\textbf(?s:.*)\\mathrm\{small(?s:.*)1 unreadable of",
    "own_data": r"No problem was found(?s:.*) 1 +vms_small +1 .*\n +2 +fixed_span +1 (?s:.*)No problem was found",
}

# Bash runs a page, and asks this process to run the zoo's commands, which would otherwise take seconds to import.
SHELL = """
ask() {
  echo "${PWD@Q} '$PYTHONPATH' ${*@Q}" >&$REQUESTS
  read -r <&$REPLIES && echo "$(<"$OUTPUT")"
}
parsing() {
  PATH=/nonexistent ACTION=parse
  command_not_found_handle() { :; }
  source() { :; }
  make() { ask parse make "$@"; }
  python() { ask parse python "$@"; }
  srun() { "$@"; }
  torchrun() { until [ "$1" = vmr_zoo ]; do shift; done; vmr-zoo "${@:2}"; }
  sbatch() { eval "${@: -1}"; }
}
ACTION=run
vmr-zoo() { ask $ACTION vmr-zoo "$@"; }
lightning() { vmr-zoo "$@"; }
"""


class Parsed(Exception):
    """Stops a command once its flags have been accepted."""


def parse(program, *arguments):
    """Raises if the program would refuse its flags. The files that they name need not exist."""
    arguments = [{"RECIPE": "drnet_small", "SEED": "0"}.get(x, x) for x in arguments]
    if program == "make":
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    elif program == "python" and arguments[1].startswith("benchmarks"):
        parse_benchmark(*arguments[1:])
    elif program == "vmr-zoo" and arguments[0] in ("fit", "validate", "test", "predict", "check"):
        RecipeCLI(arguments[0].replace("check", "fit"), arguments[1:]).choose_settings()
    elif program == "vmr-zoo" and arguments[0] == "sweep":
        options, flags = commands._parser().parse_known_args(arguments)
        find_config(options.file)
        parse(program, "fit", "--config=drnet_small", "--data.root=DIR", *flags)
    elif program == "vmr-zoo":
        commands._parser().parse_args(arguments)


def parse_benchmark(module, *arguments):
    def stopping(method):
        def parse_and_stop(parser):
            patches.undo()
            raise Parsed(method(parser))

        return parse_and_stop

    with patch.object(sys, "argv", [module, *arguments]), pytest.MonkeyPatch.context() as patches:
        for name in ("parse_args", "parse_known_args"):
            patches.setattr(ArgumentParser, name, stopping(getattr(ArgumentParser, name)))
        with pytest.raises(Parsed):
            runpy.run_module(module, run_name="__main__")


@pytest.fixture(autouse=True)
def forget_the_readers_modules(tmp_path):
    """Another test may write a module of the same name."""
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture(scope="session")
def starting_folder(tmp_path_factory):
    """What a page's examples may assume. A folder named as the default encoder is taken in place of the download."""
    from vmr_zoo.video.encoder import DEFAULT_ENCODER

    folder, tools = tmp_path_factory.mktemp("reader"), runpy.run_path(ROOT / "tests/video/conftest.py")
    write_synthetic_data(folder / "DIR", videos=(6, 3, 3))
    tools["build_encoder"](folder / DEFAULT_ENCODER, steps=150)
    labels, colours = ["vid,query,start,end"], list(tools["COLOURS"].items())
    for number, name in enumerate(["holiday", "garden", "kitchen", "street"]):
        scenes = colours[number:] + colours[:number]
        frames = [(second, second + 1, tools["plain"](scenes[second // 4][1])) for second in range(16)]
        tools["write_video"](folder / f"videos/{name}.mp4", frames)
        labels += [f"{name}.mp4,a {colour} scene,{4 * n},{4 * n + 4}" for n, (colour, _) in enumerate(scenes)]
    (folder / "labels.csv").write_text("\n".join(labels))
    shutil.copy(folder / "videos/holiday.mp4", folder)
    Image.fromarray(np.full((32, 48, 3), colours[0][1], np.uint8)).save(folder / "photo.jpg")
    return folder


@pytest.fixture
def follow(vmr_zoo, starting_folder, tmp_path, monkeypatch, capsys):
    """Follows a page from top to bottom, as a reader would, and gives what its examples print."""
    shutil.copytree(starting_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("VMR_ZOO_CACHE", str(tmp_path / ".cache"))
    monkeypatch.syspath_prepend(ROOT)  # For `benchmarks`.
    namespace = {"__name__": "__main__"}

    def answer(blocks, action, *arguments):
        if action == "parse":
            return parse(*arguments) or ""
        if action == "python":
            exec(compile(blocks[int(arguments[0])][-1], f"block {arguments[0]}", "exec"), namespace)
            return capsys.readouterr().out
        result = vmr_zoo(*arguments[1:])
        assert result.status == 0, f"{shlex.join(arguments)}\n{result.out}{result.err}"
        return result.out

    def run(text, only_parse=False):
        blocks = [(only_parse or bool(mark), *rest) for mark, *rest in BLOCK.findall(text)]
        assert len(re.findall(r"^\s*```", text, re.MULTILINE)) == 2 * len(blocks), "A fence was not understood."
        (requests, theirs), (replies, ours) = os.pipe(), os.pipe()
        output = tmp_path / ".output"
        settings = {"PYTHONPATH": "", "REQUESTS": str(theirs), "REPLIES": str(replies), "OUTPUT": str(output)}
        script = "\n".join([SHELL, *(as_bash(number, *block) for number, block in enumerate(blocks))])
        shell = subprocess.Popen(["bash", "-ec", script], env=os.environ | settings, pass_fds=(theirs, replies))
        os.close(theirs), os.close(replies)
        printed = []
        with shell, os.fdopen(requests) as asked, os.fdopen(ours, "w") as answered:
            for folder, python_path, *request in map(shlex.split, asked):
                importable = [str(Path(folder, python_path))] if python_path else []
                with chdir(folder), patch.object(sys, "path", importable + sys.path):
                    printed.append(answer(blocks, *request))
                output.write_text(printed[-1])
                print(file=answered, flush=True)
        assert shell.returncode == 0, "A shell command failed."
        return "".join(printed)

    return run


def as_bash(number, is_not_run, language, title, code):
    if language == "python":
        compile(code, f"block {number}", "exec")
    if title:
        return f"echo -n {shlex.quote(code)} >{shlex.quote(title)}"
    if language == "bash":
        return f"(\nparsing\n{code})" if is_not_run else code
    return f"ask python {number}" if language == "python" and not is_not_run else ""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run(page, follow):
    printed = follow(page.read_text(), only_parse=page.stem in MEASUREMENTS)
    assert re.search(CLAIMS.get(page.stem, ""), printed), printed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", RELEASED_PAGES, ids=lambda page: f"{page.parts[-3]}-{page.stem}")
def test_a_released_pages_examples_still_run(page, request):
    code_of_page = runpy.run_path(f"{ROOT}/tests/released/pin.py")["code_of_page"]
    if page.read_text() in (code_of_page(x, globals()) for x in PAGES):
        pytest.skip("Today's docs have the same code.")
    request.getfixturevalue("follow")(page.read_text())  # It asserts that each command succeeds.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mark", "language", "code", "error"),
    [
        ("", "bash", "lightning test --config drnet_small --data.root DIR", AssertionError),
        ("", "bash", "cp missing.txt copy.txt", AssertionError),
        ("", "python", "from vmr_zoo import Missing", ImportError),
        ("<!-- not run: why -->\n", "bash", "srun lightning fit --config drnet_qvh --data.rot X", InputError),
        ("<!-- not run: why -->\n", "bash", "vmr-zoo sweep drnet_table9", InputError),
        ("<!-- not run: why -->\n", "bash", "vmr-zoo serve videos --prot 1", SystemExit),
        ("<!-- not run: why -->\n", "bash", "python -m benchmarks.search sped", SystemExit),
    ],
)
def test_a_broken_example_is_noticed(mark, language, code, error, follow):
    with pytest.raises(error):
        follow(f"{mark}```{language}\n{code}\n```\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["my_model.Pointer", "my_denoised_model.DenoisedPointer"])
def test_a_model_in_one_file_learns(name, examples, vmr_zoo, demo_folder, tmp_path, monkeypatch):
    for file, code in examples("extending").items():
        (tmp_path / file).write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    options = ["--model", name, "--data", "MomentDataModule", "--data.root", demo_folder]
    assert vmr_zoo("fit", *options, "--trainer.max_epochs", 5).status == 0
    assert float(re.search(r"R1@0\.5 +(\S+)", vmr_zoo("test", *options).out)[1]) > 70


def public_names():
    """Each name in the `__all__` of a package, or of a module that lies directly in `vmr_zoo`."""
    source = Path(package.__file__).parent
    for file in [*source.rglob("__init__.py"), *source.glob("[!_]*.py")]:
        module = ".".join(file.relative_to(source.parent).with_suffix("").parts).removesuffix(".__init__")
        if not module.startswith("vmr_zoo.ops."):  # A back end is reached by its name alone.
            yield from (f"{module}.{name}" for name in getattr(import_module(module), "__all__", ()))


@pytest.mark.slow
def test_the_site_builds_with_every_public_name_and_needs_no_network(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True)

    documented = []
    for name in re.findall(r'<h\d id="(vmr_zoo[\w.]*)"', "".join(x.read_text() for x in tmp_path.glob("api/*.html"))):
        with suppress(AttributeError):  # An instance's attribute.
            documented.append(pkgutil.resolve_name(name))
    names = list(public_names())
    assert {"vmr_zoo.spans.iou", "vmr_zoo.annotations.write_predictions", "vmr_zoo.InputError"} <= {*names}
    assert [x for x in names if not any(pkgutil.resolve_name(x) is y for y in documented)] == []

    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="(?:https?:)?//[^"]*', page.read_text()), page
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        assert re.search(r'<img [^>]*src="[^"]+\.png"', (tmp_path / f"tutorials/{notebook.stem}.html").read_text())


def test_the_readmes_table_has_every_recipe_and_a_page_for_each_model():
    table = re.search(r"^## The zoo\n\n(.*?)\n\n", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)[1]
    assert set(re.findall(r"`(\w+)`", table)) == {x.stem for x in ROOT.glob("recipes/*.yaml")}
    for row in table.splitlines()[2:]:
        page = (ROOT / re.search(r"\]\(([^#)]+)", row)[1]).read_text()
        assert "](diagrams/" in page and ("```bibtex" in page) == ("et al." in row), row


def test_the_readmes_links_lead_somewhere():
    """The site checks those of every other page."""
    for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", (ROOT / "README.md").read_text()):
        assert (ROOT / path).is_file(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", (ROOT / path).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], path


def test_the_citation_and_the_changelog_name_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert citation["version"] == package.__version__
    assert f"\n## {citation['version']} ({citation['date-released']})\n" in (ROOT / "CHANGELOG.md").read_text()
