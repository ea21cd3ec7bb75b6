"""Draws the pictures of figures.md and tables.md from a cartoon and made-up answers. No model or data set is real.

Run `python docs/images/draw_figures.py`. The table needs pdflatex and pdftoppm.
"""

import subprocess
import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw

from vmr_zoo.annotations import write_annotations, write_predictions
from vmr_zoo.plots import plot_qualitative, plot_recall, plot_timeline
from vmr_zoo.types import Annotation, Answer, Moment

HERE = Path(__file__).parent
SENTENCE, SECONDS, JUMP = "A red ball jumps over a wall", 48, (18, 36)
CLIPS = np.arange(1, SECONDS, 2)
ERRORS = {"Baseline": 6, "Method A": 3.5, "Method B": 2.5}
TABLE = """
caption: Made-up results on a made-up data set.
datasets:
  Cartoons: {annotations: labels.jsonl, metrics: [R1@0.5, R1@0.7, mAP@0.5, mAP@0.75, mAP, HL-mAP, HL-Hit1]}
rows:
  - {name: Baseline, group: Earlier work, results: Baseline.jsonl}
  - {name: Older method, group: Earlier work, cited: {R1@0.5: 61.2, R1@0.7: 30.5}, source: a made-up paper}
  - {name: Method A, group: This work, results: Method A.jsonl}
  - {name: Method B, group: This work, results: Method B.jsonl}
"""
rng = np.random.default_rng(0)


def frame(time: float) -> np.ndarray:
    image = Image.new("RGB", (640, 440), "#cfe8f7")
    draw = ImageDraw.Draw(image)
    draw.ellipse((520, 30, 600, 110), "#ffd54a")
    draw.rectangle((0, 360, 640, 440), "#8cc084")
    draw.rectangle((295, 220, 365, 360), "#8d6e63")
    flight = np.clip((time - JUMP[0]) / (JUMP[1] - JUMP[0]), 0, 1)
    x, y = np.interp(time, [0, *JUMP, SECONDS], [50, 190, 470, 590]), 310 - 900 * flight * (1 - flight)
    draw.ellipse((x - 50, y - 50, x + 50, y + 50), "#e53935")
    return np.asarray(image.resize((160, 110), Image.Resampling.LANCZOS))


def bump(centre: float, width: float, noise: float = 0.06) -> list[float]:
    return (np.exp(-(((CLIPS - centre) / width) ** 2)) + rng.normal(0, noise, len(CLIPS))).tolist()


def record(qid: int) -> Annotation:
    ratings = dict(enumerate([(2.0,), (3.0,), (3.0,), (4.0,), (4.0,), (4.0,), (3.0,), (3.0,), (2.0,)], start=9))
    return Annotation(qid, f"cartoon{qid}", SENTENCE, SECONDS, (JUMP,), ratings)


def noisy_answer(qid: int, error: float) -> Answer:
    spans = np.sort(rng.normal(JUMP, 1.5 * error, (2, 2)).clip(0, SECONDS)).tolist()
    return Answer(qid, [Moment(*x, 1 / rank) for rank, x in enumerate(spans, 1)], bump(rng.normal(27, error), 8))


def save(png: BytesIO | Path, name: str) -> None:
    Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(HERE / name, optimize=True)


def draw_table(labels: list[Annotation], answers: dict[str, list[Answer]], folder: Path) -> None:
    write_annotations(folder / "labels.jsonl", labels)
    for name, own in answers.items():
        write_predictions(folder / f"{name}.jsonl", zip(labels, own, strict=True))
    (folder / "table.yaml").write_text(TABLE)
    latex = subprocess.check_output(
        [sys.executable, "-m", "vmr_zoo", "report", folder / "table.yaml", "--format=latex"]
    )
    page = r"\documentclass{article}\usepackage{booktabs,graphicx}\pagestyle{empty}\begin{document}%s\end{document}"
    (folder / "table.tex").write_text(page % latex.decode())
    subprocess.run(["pdflatex", "-interaction=batchmode", "table"], cwd=folder, check=True)
    subprocess.run(["pdftoppm", "-r", "170", "-png", "-singlefile", "table.pdf", "table"], cwd=folder, check=True)
    image = Image.open(folder / "table.png").convert("L")
    left, top, right, bottom = image.point(lambda x: 255 - x).getbbox()
    image.crop((left - 12, top - 12, right + 12, bottom + 12)).save(folder / "table.png")
    save(folder / "table.png", "table.png")


def main() -> None:
    one = {
        "Baseline": Answer(0, [Moment(2, 22, 1)], bump(14, 12)),
        "Method A": Answer(0, [Moment(23, 43, 1)], bump(32, 9)),
        "Method B": Answer(0, [Moment(18.6, 35.2, 1)], bump(27, 8)),
    }
    labels = [record(qid) for qid in range(500)]
    answers = {name: [noisy_answer(x.qid, error) for x in labels] for name, error in ERRORS.items()}
    found = [Moment(19, 35, 0.93), Moment(4, 10, 0.31)]
    figures = {
        "qualitative.png": plot_qualitative(labels[0], one, [frame(3 + 6 * x) for x in range(8)]),
        "recall.png": plot_recall(answers, labels),
        "timeline.png": plot_timeline(
            Annotation(0, "cartoon.mp4", SENTENCE, SECONDS),
            found,
            [frame((start + end) / 2) for start, end, _ in found],
            ranks=[1, 4],
            curve=[*zip(CLIPS, np.add(bump(27, 8), 0.3 * np.array(bump(7, 3))), strict=True)],
        ),
    }
    for name, figure in figures.items():
        figure.savefig(png := BytesIO(), format="png")
        save(png, name)
    with TemporaryDirectory() as folder:
        draw_table(labels, answers, Path(folder))


if __name__ == "__main__":
    main()
