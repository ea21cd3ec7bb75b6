"""Scores as tables on standard output."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from vmr_zoo.annotations.checks import FLAWS
from vmr_zoo.metrics.corpus import RANKS, THRESHOLDS, recall_name
from vmr_zoo.metrics.highlights import LEVELS
from vmr_zoo.metrics.moments import BUCKETS
from vmr_zoo.metrics.rejection import AUROC, REJECTION_ACCURACY
from vmr_zoo.metrics.scoring import Scores, highlight_name
from vmr_zoo.metrics.sets import SET_METRICS
from vmr_zoo.types import TVSUM_MAP, YOUTUBE_MAP


def print_columns(
    columns: Mapping[str, Mapping[str, float | None]], rows: Iterable[str], corner: str = "metric"
) -> None:
    """One column for each set of scores, and one row for each of the named metrics."""
    _print(corner, list(columns), {row: [scores[row] for scores in columns.values()] for row in rows})


def print_by_value(field: str, scores: Mapping[str, Scores]) -> None:
    """A row for each value of a field of the labels, with the usual scores that any of them has."""
    usual = "queries", "R1@0.3", "R1@0.5", "R1@0.7", "mIoU", "mAP", "HL-mAP", "HL-Hit1", TVSUM_MAP, YOUTUBE_MAP
    names = [
        x for x in (*usual, *SET_METRICS, REJECTION_ACCURACY, AUROC, *FLAWS) if any(x in y for y in scores.values())
    ]
    _print(
        field, names, {value: [own.get(x, 0 if x in FLAWS else None) for x in names] for value, own in scores.items()}
    )


def print_scores_by_dataset(scores: Mapping[str, float], split: str, names: Sequence[str]) -> None:
    """Those that a trainer has logged, with a further column for each data set of a mixture."""
    prefixes = {name: f"{split}/{name}/" for name in names}
    rows = [x for x in scores if not x.startswith(tuple(prefixes.values()))]
    own = {name: {x: scores.get(x.replace(f"{split}/", y, 1)) for x in rows} for name, y in prefixes.items()}
    own = {name: column for name, column in own.items() if any(x is not None for x in column.values())}
    print_columns({"all queries" if own else "score": scores, **own}, rows)


def print_all_scores(scores: Scores) -> None:
    """Moment scores by length bucket, then highlight scores by level or by domain, where there are any."""
    suffixes = ["", *(f"-{bucket}" for bucket in BUCKETS)]
    if names := [name for name in scores if f"{name}-short" in scores and "mIoU" in scores]:
        _print("moments", ["all", *BUCKETS], {name: [scores[name + x] for x in suffixes] for name in names})
    if "HL-mAP" in scores:
        rows = {f"HL-{name}": [scores[highlight_name(level, name)] for level in LEVELS] for name in ("mAP", "Hit1")}
        _print("highlights", list(LEVELS), rows)
    for corner, column, members in (
        ("queries with no moment", "score", (REJECTION_ACCURACY, AUROC)),
        ("all moments as a set", "score", SET_METRICS),
        ("misses", "answers", FLAWS),
    ):
        if rows := {name: [scores[name]] for name in members if name in scores}:
            _print(corner, [column], rows)
    print_corpus_scores(scores)
    for metric in scores.keys() & {TVSUM_MAP, YOUTUBE_MAP}:
        rows = {name.removeprefix(f"{metric}-"): [x] for name, x in scores.items() if name != metric}
        _print("domain", [metric], rows | ({f"mean of {len(rows)}": [scores[metric]]} if len(rows) > 1 else {}))


def print_corpus_scores(scores: Scores) -> None:
    if recall_name(1) in scores:
        titles = {"right video": None, **{f"and moment, IoU {x}": x for x in THRESHOLDS}}
        rows = {title: [scores[recall_name(n, x)] for n in RANKS] for title, x in titles.items()}
        _print("among all videos", [f"R{n}" for n in RANKS], rows)


def _print(corner: str, header: Sequence[str], rows: Mapping[str, Sequence[float | None]]) -> None:
    lines = [[name, *map(_figure, values)] for name, values in rows.items()]
    print(terminal_grid([corner, *header], lines, left={0}), end="")


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value}" if isinstance(value, int) else f"{value:.2f}"


def terminal_grid(header: Sequence[str], rows: Sequence[Sequence[str | Text]], left: Collection[int]) -> str:
    """A table as text. The columns whose indices are in `left` are aligned left, and the others right."""
    columns = [Column(x, justify="left" if n in left else "right", overflow="fold") for n, x in enumerate(header)]
    grid, console = Table(*columns, box=box.SIMPLE_HEAD), Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # A file or a pipe has no edge to wrap at.
    for row in rows:
        grid.add_row(*row)
    with console.capture() as capture:
        console.print(grid)
    return capture.get()
