"""Checks the zoo on a GPU within eight minutes, and writes what it finds to a new file under runs/.

Each part has a deadline, so what one leaves of its time goes to the next. One that is late is stopped, and says so.
"""

import platform
import shlex
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil
import torch

from vmr_zoo.files import atomic
from vmr_zoo.training.devices import gpu_problem

REPOSITORY = Path(__file__).parents[1]


class Part(NamedTuple):
    title: str
    deadline: float  # In seconds from the start.
    command: str  # After `python -m`.


def parts() -> list[Part]:
    step = "benchmarks.steps drnet_qvh --stages fit --device cuda --bf16 --rounds 20"
    has_peer = find_spec("selective_scan_cuda") is not None
    tests = "pytest -m gpu -v -ra --tb=short --numprocesses auto --maxprocesses 8 --dist worksteal"
    layer = "benchmarks --device cuda --bf16 --parts lengths --peers"
    return [
        Part("Kernel parity", 90, f"{tests} tests/ops"),
        Part("A short fit of each model", 190, f"{tests} --ignore tests/ops"),
        Part("A step of drnet_qvh", 230, step),
        Part("The same with --compile", 400, f"{step} --compile"),
        *[Part("The same on mamba-ssm's kernels", 435, f"{step} --backend mamba_ssm")] * has_peer,
        Part("One long video", 460, layer + " mamba-ssm" * has_peer),
    ]


def run(command: list[str], seconds: float) -> tuple[str, str]:
    """How it ended, and what it printed."""
    with TemporaryFile("w+", errors="replace") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, cwd=REPOSITORY)
        try:
            ending = "failed" if process.wait(max(seconds, 0)) else "passed"
        except psutil.TimeoutExpired:
            ending = "stopped at its deadline"
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        output.seek(0)
        return ending, output.read()


def report(parts: list[Part], heading: str, file: Path) -> bool:
    """Run the parts, and renew the file after each. True if all of them passed."""
    start, sections, endings = time.monotonic(), [f"# {heading}\n"], []
    for part in parts:
        print(f"{part.title}…", file=sys.stderr, flush=True)
        begun = time.monotonic()
        ending, output = run([sys.executable, "-um", *shlex.split(part.command)], start + part.deadline - begun)
        endings.append(ending)
        title = f"## {part.title}: {ending}, after {time.monotonic() - begun:.0f} s"
        sections.append(f"{title}\n\n````text\n$ python -m {part.command}\n{output.strip()}\n````\n")
        print(sections[-1], flush=True)
        with atomic(file) as partial:
            partial.write_text("\n".join(sections), encoding="utf-8")
    return set(endings) == {"passed"}


def main() -> None:
    ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__).parse_args()
    if problem := gpu_problem():
        sys.exit(problem)
    file = REPOSITORY / "runs" / time.strftime("gpu-%Y-%m-%d-%H%M%S.md")
    file.parent.mkdir(exist_ok=True)
    machine = f"{torch.cuda.get_device_name()}, {psutil.cpu_count()} cores"
    passed = report(parts(), f"{machine}, torch {torch.__version__}, Python {platform.python_version()}", file)
    print(f"Wrote {file}.", file=sys.stderr)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
